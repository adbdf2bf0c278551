"""The base class of the networks, and the report of a training run."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from napari_aggregen._core.typing import PathLike
from napari_aggregen.models.storage import write_model


@dataclass(frozen=True)
class TrainingReport:
    """The accuracy of a trained model on held-out stones, stored as `model.report`.

    Each IoU (intersection over union, from 0 to 1) compares a stone's mask with the one generated
    from its descriptors, and is the mean over the held-out stones. `print(report)` gives a summary.
    """

    iou: float
    """The IoU of the trained model."""
    bundled_iou: float
    """The IoU of the bundled model on the same stones."""
    ellipse_iou: float
    """The IoU of the ellipse or ellipsoid with the same area and second moments, as a baseline."""
    trained_on: int
    """The number of training stones."""
    held_out: int
    """The number of held-out stones."""
    split: str
    """A description of how the held-out stones, and any validation stones, were selected."""
    losses: list[float]
    """The mean training loss of each epoch."""

    def __str__(self) -> str:
        return (
            f"Held-out IoU {self.iou:.4f}; the bundled model has {self.bundled_iou:.4f}, and the "
            f"moment ellipse {self.ellipse_iou:.4f}. Trained on {self.trained_on:,} stones, with "
            f"{self.held_out:,} held out ({self.split})."
        )


class Model(nn.Module):
    """A network, as returned by `train`, `train_segmenter` and `load_model`.

    Pass a generator as `model=` to `generate`, `edit`, `sample`, `pack` or `scale_study`, or as
    `start=` to `train`. Pass a segmenter to `segment_scan`, `separate` or `train_segmenter`. None
    of them modifies it or moves it to another device. It is a `torch.nn.Module`.

    Attributes
    ----------
    architecture : {"field", "paper", "segmenter"}
        "field" is the architecture of the bundled generators, whose output is projected onto the
        moments. "paper" is that of Das, Sýkora and Kučerová (2025): 2D only, and uncorrected.
    settings : dataclass
        The hyperparameters that define the size of the network. They are saved with the weights.
    report : TrainingReport or None
        The accuracy on held-out stones, or None if the model has not been evaluated by `train`.

    Examples
    --------
    >>> from napari_aggregen import load_model
    >>> model = load_model(ndim=3)
    >>> model.architecture, model.ndim
    ('field', 3)
    """

    architecture: ClassVar[str]
    settings: Any
    report: TrainingReport | None = None

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    @property
    def ndim(self) -> int:
        """The number of dimensions of the stones that it generates: 2 or 3."""
        return int(getattr(self.settings, "ndim", 2))

    def save(self, path: PathLike) -> None:
        """Write the weights, settings and report to a safetensors file that `load_model` reads.

        Parameters
        ----------
        path : str or path
            The output file. An existing file is replaced only once the write has succeeded.
        """
        write_model(path, build_header(self), self.state_dict())


def build_header(model: Model) -> dict[str, Any]:
    """Return the JSON metadata that a model file stores with the weights."""
    return {
        "architecture": model.architecture,
        "settings": asdict(model.settings),
        "report": model.report and asdict(model.report),
    }
