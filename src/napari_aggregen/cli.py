"""The `aggregen` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from tqdm import tqdm

import napari_aggregen as ag
from napari_aggregen import sample_slice
from napari_aggregen._core.defaults import DEFAULT_EPOCHS, HELD_OUT_FRACTION, REDUCED_PAPER_SETTINGS
from napari_aggregen._core.exceptions import (
    USER_ERRORS,
    GreyImageError,
    LongRunError,
    OtherStudyError,
    suppress_thread_warnings,
)
from napari_aggregen._core.grid import validate_spacing
from napari_aggregen._core.layers import get_grid_options
from napari_aggregen._core.scan import Scan, as_scan
from napari_aggregen._core.units import UNITS, normalize_unit
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.io.images import OptionRequiredError, get_scan_name, parse_shape, read_image

_READ_OPTIONS = "channel", "time", "dataset", "axes", "shape", "dtype", "offset"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `aggregen` command.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command-line arguments. Defaults to `sys.argv[1:]`.

    Returns
    -------
    int
        The exit status: 0 on success, 1 on an error, 130 on an interrupt.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = arguments[0] if arguments[:1] in (["train"], ["study"], ["compile"]) else ""
    try:
        if command == "train":
            _run_train_command(_build_train_parser().parse_args(arguments[1:]))
        elif command == "study":
            _run_study_command(_build_study_parser().parse_args(arguments[1:]))
        elif command == "compile":
            description = "Compile the kernels now, so that the first calls need not."
            parser = argparse.ArgumentParser(prog="aggregen compile", description=description)
            parser.parse_args(arguments[1:])
            ag.compile_kernels()
        else:
            _run_main_command(_build_parser().parse_args(arguments))
    except GreyImageError as error:
        _print_error(str(error) if command else f"{error} Or add --segment.")
    except OtherStudyError as error:
        _print_error(f"{error.cause} Choose another directory, or add --overwrite.")
    except LongRunError as error:
        _print_error(f"{error.summary} Add --reduced, or --allow-days.")
    except OptionRequiredError as error:
        flags = ", ".join(f"--{name}" for name in error.options)
        _print_error(str(error) if command else f"{error} As options: {flags}.")
    except USER_ERRORS as error:
        _print_error(str(error))
    except KeyboardInterrupt:
        _print_error("Stopped. Run the same command to resume." if command else "Stopped.")
        return 130
    else:
        return 0
    return 1


def _print_error(message: str) -> None:
    print(f"aggregen: {message}", file=sys.stderr)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aggregen",
        description="Measure, edit and generate the stones of a CT slice or stack.",
        epilog="Other commands, each with --help: aggregen study, aggregen train, aggregen compile",
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="an image, a volume, a directory of slices, or a project (default: the sample)",
    )
    add("--out", type=Path, metavar="DIR", help="write the results here, without a window")
    add("--segment", action="store_true", help="with --out: find the stones of a grey scan first")
    add("--stones", choices=("auto", "bright", "dark"), default="auto", help="for --segment")
    add("--overwrite", action="store_true", help="let --out replace the results of an earlier run")
    add("--model", type=Path, action="append", default=[], help="an additional model; repeatable")
    add("--version", action="version", version=version("napari-aggregen"))
    _add_shared_options(parser)
    add = parser.add_argument_group("reading FILE").add_argument
    add("--channel", type=int, metavar="INDEX", help="the 0-based channel to read")
    add("--time", type=int, metavar="INDEX", help="the 0-based time point to read")
    add("--dataset", metavar="NAME", help="the HDF5 dataset, Zarr image, or DICOM or TIFF series")
    add("--axes", help="the axis order, such as ZYX (default: the file's)")
    add("--shape", type=parse_shape, help="the shape of raw data: YxX or ZxYxX, as 500x1024x1024")
    add("--dtype", help="the dtype of raw data, such as uint16, or '>u2' if big-endian")
    add("--offset", type=int, default=0, metavar="BYTES", help="the size of a raw file's header")
    return parser


def _build_train_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aggregen train", description="Train a model. The same command resumes a stopped run."
    )
    add = parser.add_argument
    add("source", nargs="*", type=Path, metavar="MASKS", help="images, stacks or directories")
    add("--out", type=Path, required=True, metavar="FILE", help="the .safetensors file to write")
    add("--architecture", choices=("field", "paper"), default="field", help="default: field")
    add("--start", help="'scratch' or a model file (default: bundled for field, else scratch)")
    add("--procedural", type=int, default=0, metavar="N", help="also train on N procedural stones")
    add(
        "--epochs",
        type=int,
        help="default: {fine-tune} to fine-tune, {field} for field from "
        "scratch, {paper} for paper".format_map(DEFAULT_EPOCHS),
    )
    add(
        "--ndim",
        type=int,
        choices=(2, 3),
        help="the model's dimension (default: that of MASKS, or 2)",
    )
    add(
        "--held-out",
        type=float,
        default=HELD_OUT_FRACTION,
        metavar="FRACTION",
        help="the fraction of stones held out for evaluation (default: %(default)s)",
    )
    add(
        "--reduced",
        action="store_true",
        help="paper: --size {size} --width {width}".format_map(REDUCED_PAPER_SETTINGS),
    )
    add("--size", type=int, help="paper: the canvas side in pixels (default: 512)")
    add("--width", type=float, help="paper: the layer width multiplier (default: 1)")
    add(
        "--pixel-size",
        type=float,
        help="paper: the canvas pixel size in --unit (default: all stones fit)",
    )
    add("--scale-augmentation", action="store_true", help="paper: vary each stone's area")
    add("--allow-days", action="store_true", help="allow a run that takes days on this CPU")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    _add_shared_options(parser)
    return parser


def _build_study_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aggregen study",
        description="Run a parameter study. The same command resumes a stopped one.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.toml", help="the study")
    add("--out", type=Path, required=True, metavar="DIR", help="write the results here")
    add("--overwrite", action="store_true", help="delete the results of another study in DIR")
    add("--workers", type=int, metavar="N", help="simultaneous local runs (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this dask.distributed scheduler")
    add("--device", default="auto", help="auto, cpu or cuda")
    return parser


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--spacing",
        type=_parse_spacing,
        metavar="SIZE",
        help="the pixel size: 0.09, YxX, or ZxYxX as in 0.11x0.09x0.09 (default: the file's)",
    )
    add("--unit", type=normalize_unit, choices=UNITS, help="default: mm")
    add("--kind", choices=get_args(LabelKind), default="auto", help="the image kind")
    add("--per-slice", action="store_true", help="use a stack's 2D sections, not 3D stones")
    add("--device", default="auto", help="without a window: auto, cpu or cuda")


def _run_main_command(options: argparse.Namespace) -> None:
    stem = get_scan_name(options.file) if options.file else "sample"

    def read_scan() -> Scan:
        read_options = {name: getattr(options, name) for name in _READ_OPTIONS}
        scan = read_image(options.file or sample_slice.LABELS, **read_options)
        if options.file is None:
            scan = as_scan(scan, sample_slice.SPACING, sample_slice.UNIT)
        return as_scan(scan, options.spacing, options.unit, stack=True)

    is_project = options.file is not None and options.file.suffix.lower() == ".aggregen"
    if options.out is None:
        if options.segment:
            raise ValueError("--segment needs --out DIR. In the window, use the Separate step.")
        _open_window(None if is_project else read_scan(), stem, options)
        return
    if is_project:
        raise ValueError(f"{options.file} is a project, which opens in a window. Omit --out.")
    from napari_aggregen.batch.report import check_report_absent, write_report, write_segmentation

    if not options.overwrite:
        check_report_absent(options.out, stem, options.segment)
    scan, kind = read_scan(), options.kind
    if options.segment:
        arguments = {name: getattr(options, name) for name in ("per_slice", "stones", "device")}
        scan, lines = write_segmentation(scan, options.out, stem, **arguments)
        kind = "labels"
        print(*lines, sep="\n", flush=True)
    settings = kind, options.per_slice, options.model, options.device
    with suppress_thread_warnings():
        for line in write_report(scan, *settings, options.out, stem):
            print(line, flush=True)


def _run_train_command(options: argparse.Namespace) -> None:
    from napari_aggregen.training.api import train

    arguments = dict(vars(options))
    if arguments.pop("reduced"):
        for name, value in REDUCED_PAPER_SETTINGS.items():
            arguments[name] = arguments[name] or value
    output_path = arguments.pop("out")

    def log_epoch(status: Any) -> None:
        epoch, step = divmod(len(status.losses), status.steps_per_epoch)
        if step == 0:
            loss = status.losses[-status.steps_per_epoch :].mean()
            tqdm.write(f"epoch {epoch}: loss {loss:.5g}, {status.seconds_left / 60:,.1f} min left")
            sys.stdout.flush()

    show_progress = sys.stderr.isatty()
    model = train(checkpoint=output_path, progress=show_progress, watch=log_epoch, **arguments)
    print(model.report, output_path, sep="\n")


def _run_study_command(options: argparse.Namespace) -> None:
    logged_counts = {0}

    def log_progress(completed: int, total: int) -> None:
        if completed not in logged_counts:
            logged_counts.add(completed)
            print(f"{completed:,} of {total:,} runs finished", flush=True)

    arguments = {name: getattr(options, name) for name in ("overwrite", "workers", "device")}
    with _connect_client(options.scheduler) if options.scheduler else nullcontext():
        table = ag.run_parameter_study(
            options.file, options.out, progress=log_progress, **arguments
        )
    print(ag.analyze_parameter_study(table), options.out, sep="\n")
    if (table["status"] != "ok").all():
        raise ValueError("Every run failed. results.csv has the reasons.")


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(f"--scheduler needs the package distributed ({error}).") from error
    return Client(address)


def _parse_spacing(text: str) -> tuple[float, ...]:
    try:
        sizes = [float(size) for size in text.replace("×", "x").split("x", 2)]
        return tuple(validate_spacing(sizes, len(sizes)).tolist())
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a pixel size such as 0.09 or 0.11x0.09x0.09"
        ) from None


def _open_window(scan: Scan | None, name: str, options: argparse.Namespace) -> None:
    display_variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, display_variables)):
        raise ValueError("No display is available. Add --out DIR to run without a window.")
    try:
        from napari_aggregen.plugin.launch import run_viewer
        from napari_aggregen.plugin.reader_writer import create_scan_layers
    except ImportError as error:
        raise ValueError(f"The viewer needs Qt ({error}). Install napari-aggregen[all].") from error

    if scan is None:
        run_viewer([], options.kind, options.model, project=options.file.resolve(strict=True))
        return
    if options.file is None:
        grid_options = {"units": None} | get_grid_options(scan.grid)
        layers = [
            (data, layer_options | grid_options, layer_type)
            for data, layer_options, layer_type in sample_slice.layer_data()
        ]
    else:
        layers = create_scan_layers(scan, name, options.kind)
    run_viewer(layers, options.kind, options.model, per_slice=options.per_slice)
