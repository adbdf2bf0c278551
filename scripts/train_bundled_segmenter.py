"""Train the bundled segmenter on simulated scans alone. Repeat the command to resume."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from napari_aggregen.models.devices import choose_device
from napari_aggregen.models.segmenter import Segmenter, SegmenterSettings
from napari_aggregen.training.checkpoints import Checkpoint
from napari_aggregen.training.loop import TrainingStatus, fit_model
from napari_aggregen.training.segmenter.schedule import SimulationSchedule
from napari_aggregen.training.segmenter.simulator.layouts import create_layout


def main() -> None:
    """Create the layouts, train the model, and save it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--epochs", type=int, default=22, help="of 1,024 steps each")
    parser.add_argument("--layouts", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="processes that simulate scans")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    create = partial(create_layout, options.seed)
    loader = DataLoader(
        range(options.layouts), None, collate_fn=create, num_workers=options.workers
    )
    layouts = list(tqdm(loader, "Layouts"))
    schedule = SimulationSchedule(layouts, options.epochs, options.seed, options.workers)
    torch.manual_seed(options.seed)
    model = Segmenter(SegmenterSettings())
    model.to(choose_device(options.device), memory_format=torch.channels_last)
    checkpoint = Checkpoint(
        options.out.with_suffix(".checkpoint"), f"{options.epochs} {options.layouts} {options.seed}"
    )
    with tqdm(total=schedule.steps, desc="Training", mininterval=10) as bar:

        def show_status(status: TrainingStatus) -> None:
            bar.set_postfix(loss=status.losses[-512:].mean(), refresh=False)
            bar.update(len(status.losses) - bar.n)

        fit_model(model, schedule, show_status, checkpoint)
    model.save(options.out)


if __name__ == "__main__":
    main()
