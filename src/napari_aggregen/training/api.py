"""`train`: from label images to a trained and evaluated model."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike

from napari_aggregen._core.defaults import HELD_OUT_FRACTION
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.typing import PathLike
from napari_aggregen._core.validation import check_choice, validate_int
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.models.base import Model, TrainingReport
from napari_aggregen.models.devices import choose_device, wrap_out_of_memory
from napari_aggregen.models.loading import ModelLike, get_model_on_device, load_model
from napari_aggregen.training.checkpoints import Checkpoint
from napari_aggregen.training.dataset import (
    MAX_STONE_COUNT,
    MIN_STONE_COUNT,
    MIN_STONE_PIXELS,
    StoneDataset,
    generate_procedural_dataset,
    list_sources,
    read_sources,
    split_dataset,
)
from napari_aggregen.training.evaluation import compute_ellipse_iou, compute_mean_iou
from napari_aggregen.training.field_task import FieldTrainingTask
from napari_aggregen.training.loop import TrainingStatus, fit_model
from napari_aggregen.training.paper_task import PaperTrainingTask
from napari_aggregen.training.task import TrainingOptions, TrainingTask

_TASKS: dict[str, Callable[[TrainingOptions], TrainingTask]] = {
    "field": FieldTrainingTask,
    "paper": PaperTrainingTask,
}
_MAX_EPOCHS = 10_000
_MAX_EVALUATED_STONES = 1500


def train(
    source: Any = None,
    *,
    architecture: Literal["field", "paper"] = "field",
    start: ModelLike = None,
    procedural: int = 0,
    epochs: int | None = None,
    held_out: float = HELD_OUT_FRACTION,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    kind: LabelKind = "auto",
    per_slice: bool = False,
    ndim: int | None = None,
    size: int | None = None,
    width: float | None = None,
    pixel_size: float | None = None,
    scale_augmentation: bool = False,
    checkpoint: PathLike | None = None,
    allow_days: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: Progress = True,
    watch: Callable[[TrainingStatus], None] | None = None,
) -> Model:
    """Train a model on your own stones, procedural ones, or both.

    Parameters
    ----------
    source : array, layer, file, directory, or a list of these
        Labels or masks: slices, volumes, or images of single stones. Each 2D file of a directory
        is a slice. Stones that are under 50 px, disconnected or cut by the border are excluded.
        A run takes 10 to 200,000 stones.
    architecture : {"field", "paper"}
        The network of the bundled models, or that of Das, Sýkora and Kučerová (2025; 2D only).
    start : "scratch", model or path, optional
        The initial weights. By default "field" fine-tunes the bundled model, and "paper" starts
        from scratch.
    procedural : int
        The number of procedural stones, 4 to 28 mm in diameter, to add to those of `source`.
    epochs : int, optional
        The default is 96 for "paper", 30 for fine-tuning "field", and 400 for it from scratch.
    held_out : float
        The fraction of the stones, above 0 and up to 0.5, that is reserved for the report. With
        several files or slices, the last ones are held out. Fine-tuning "field" also reserves a
        tenth of the remaining stones, on which it selects its weights.
    spacing, unit, kind, per_slice
        As in `measure`: a 3D array trains a 3D model, unless `per_slice` is true.
    ndim : {2, 3}, optional
        The model's number of dimensions. By default that of `start` or `source`, or else 2.
    size : int, optional
        For a new "paper" network: the side of its canvas in pixels, a multiple of 16 from 32 to
        1024. The default is the paper's 512.
    width : float, optional
        For a new "paper" network: a factor on all hidden widths and channel counts, from 1/32 to
        2. The default is 1. `size=96, width=0.125` is the reduced size that suits a CPU.
    pixel_size : float, optional
        For a new "paper" network: the pixel size of its canvas, in the stones' unit. The default
        is the stones' own pixel size, coarsened if necessary until the largest stone just fits.
        For procedural stones alone, the canvas is the paper's 50 mm.
    scale_augmentation : bool
        For "paper": rescale each example to 0.25 to 2 times its area. The paper proposes this,
        but does not use it.
    checkpoint : path, optional
        A file that stores the run every 30 seconds and on cancellation, and finally the model.
        Repeating the call resumes from it. The file of a different run is never replaced.
    allow_days : bool
        Start a "paper" run that is estimated to take over a day on the CPU, instead of raising
        `LongRunError`.
    seed : int
        Seeds the initial weights, the procedural stones, the split and the order of examples.
    device, progress
        As in `generate`. `progress` restarts at each stage: reading, preparing, training and
        evaluating.
    watch : callable, optional
        Called at each step with a `TrainingStatus`. It may raise to cancel.

    Returns
    -------
    Model
        On the CPU; pass it as `model=`. Its `.report` has its held-out IoU, and those of the
        bundled model and of the moment ellipse.
    """
    check_choice("architecture", architecture, _TASKS)
    settings = {"size": size, "width": width, "pixel_size": pixel_size}
    options = TrainingOptions(
        device=choose_device(device),
        parent=_load_parent(architecture, start),
        from_scratch=start == "scratch",
        epochs=epochs,
        seed=seed,
        allow_days=allow_days,
        settings={name: value for name, value in settings.items() if value is not None},
        scale_augmentation=scale_augmentation,
    )
    task = _TASKS[architecture](options)
    ndim = _resolve_ndim(ndim, per_slice, options.parent, task.procedural_sides)
    _validate_numbers(task.epochs, procedural, seed, held_out)
    task.check_duration(procedural)

    read = partial(read_sources, spacing=spacing, unit=unit, kind=kind, ndim=ndim)
    stones = _build_dataset(source, read, procedural, held_out, ndim, task, progress)
    training_set, test_set, split = split_dataset(stones, held_out, seed)
    training_set, validation_set = task.split_validation(training_set)
    task.check_duration(len(training_set))
    task.configure_for_dataset(stones)

    file = None
    if checkpoint is not None:
        # Stored checkpoints hash the repr of this tuple, so its items and their order are fixed.
        key = architecture, task.settings, procedural, task.epochs, held_out
        digest = _compute_digest((*key, scale_augmentation, seed), stones, task.parent)
        file = Checkpoint(checkpoint, digest)
        if file.is_finished:
            return load_model(file.path)

    with wrap_out_of_memory():
        with track_progress(progress, len(training_set), "Preparing") as counter:
            model = task.create_model()
            schedule = task.create_schedule(model, training_set, counter)
        with track_progress(progress, schedule.steps, "Training") as counter:
            on_step = partial(_report_step, counter.set_completed, watch)
            losses = fit_model(model, schedule, on_step, file)
        if validation_set is not None:
            task.select_weights(model, validation_set.subsample(_MAX_EVALUATED_STONES, seed))
            split += f"; the weights were selected on {len(validation_set):,} others"
        evaluated = test_set.subsample(_MAX_EVALUATED_STONES, seed)
        model.report = TrainingReport(
            iou=compute_mean_iou(evaluated, model.eval(), options.device, progress),
            bundled_iou=compute_mean_iou(evaluated, None, options.device, progress),
            ellipse_iou=compute_ellipse_iou(evaluated),
            trained_on=len(training_set),
            held_out=len(test_set),
            split=split,
            losses=losses.reshape(task.epochs, -1).mean(axis=1).tolist(),
        )
    if file:
        file.write_model(model)
    return model.cpu()


def _load_parent(architecture: str, start: ModelLike) -> Model | None:
    """Return the model that `start` names, on the CPU, or None if it names none."""
    if start is None or start == "scratch":
        return None
    parent = get_model_on_device(start, torch.device("cpu"))
    if parent.architecture != architecture:
        raise ValueError(
            f"start is a {parent.architecture!r} network, but architecture={architecture!r}. "
            f"Pass architecture={parent.architecture!r}."
        )
    return parent


def _resolve_ndim(
    ndim: int | None, per_slice: bool, parent: Model | None, supported: Collection[int]
) -> int | None:
    """Return the `ndim` that the arguments imply, or None if the first source determines it."""
    constraints = {
        f"the architecture supports {' and '.join(f'{n}D' for n in supported)}": supported
    }
    if ndim is not None:
        constraints[f"ndim={ndim!r}"] = [ndim]
    if per_slice:
        constraints["per_slice=True implies 2D"] = [2]
    if parent:
        constraints[f"start is a {parent.ndim}D model"] = [parent.ndim]
    candidates = set(supported).intersection(*constraints.values())
    if not candidates:
        raise ValueError(
            f"A model is either 2D or 3D, and these must agree: {'; '.join(constraints)}. "
            "Change or omit one of them."
        )
    return candidates.pop() if len(candidates) == 1 else None


def _validate_numbers(epochs: int, procedural: int, seed: int, held_out: float) -> None:
    validate_int("epochs", epochs, 1, _MAX_EPOCHS)
    validate_int("procedural", procedural, 0, MAX_STONE_COUNT)
    validate_int("seed", seed, 0, 2**32)
    if not 0 < held_out <= 0.5:
        raise ValueError(f"held_out must be a fraction above 0 and up to 0.5, got {held_out!r}.")


def _build_dataset(
    source: Any,
    read: Callable[..., Iterator[StoneDataset]],
    procedural: int,
    held_out: float,
    ndim: int | None,
    task: TrainingTask,
    progress: Progress,
) -> StoneDataset:
    """Return the stones of `source`, followed by the procedural ones."""
    sources = list_sources(source)
    if not sources and not procedural:
        raise ValueError(
            "There is nothing to train on: source is empty and procedural=0. Pass labels or a "
            "directory of masks as source, or a number of procedural stones."
        )
    # Without a source, the procedural stones must also supply the held-out set.
    procedural = procedural if sources else round(procedural / (1 - held_out))
    with track_progress(progress, len(sources) + procedural, "Reading") as counter:
        parts = list(read(sources, counter=counter))
        stone_count = sum(map(len, parts)) if sources else procedural
        ndim = parts[0].ndim if parts else ndim or 2
        if stone_count < MIN_STONE_COUNT:
            hint = ", or train on 2D sections with per_slice=True" if parts and ndim == 3 else ""
            raise ValueError(
                f"There are {stone_count} usable stones, and training needs at least "
                f"{MIN_STONE_COUNT}. Stones that are under {MIN_STONE_PIXELS} px, disconnected or "
                f"cut by the border are excluded. Add more images{hint}."
            )
        sides = task.procedural_sides[ndim]
        parts += generate_procedural_dataset(procedural, task.options.seed, sides, ndim, counter)
    return StoneDataset.concatenate(parts)


def _compute_digest(arguments: tuple[Any, ...], stones: StoneDataset, parent: Model | None) -> str:
    """Return a hash that identifies a run.

    It covers masks, not their moments, whose round-off can differ between machines.
    """
    digest = hashlib.sha256(repr(arguments).encode())
    measured = stones[~stones.is_procedural]
    for mask, spacing, index in zip(
        measured.masks, measured.spacing, measured.image_indices, strict=True
    ):
        digest.update(f"{mask.shape} {spacing.tolist()} {index}".encode() + mask.tobytes())
    for weight in parent.state_dict().values() if parent else ():
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def _report_step(
    set_completed: Callable[[int], None],
    watch: Callable[[TrainingStatus], None] | None,
    status: TrainingStatus,
) -> None:
    if watch is not None:
        watch(status)
    set_completed(len(status.losses))
