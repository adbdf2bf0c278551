"""Time each widget's main button in a real window, for `sweep.py`."""

import gc
import sys
from functools import partial
from itertools import pairwise
from time import perf_counter

import napari
from common import measure_extra_megabytes
from qtpy.QtCore import QTimer
from sweep_inputs import Inputs
from widgets import run_event_loop

from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.launch import configure_viewer

MAX_REPEAT_SECONDS = 15
LAYER_OPTIONS = {"scale": (0.1, 0.1), "units": "mm"}


def time_action(panel, action):
    """Return the seconds until all jobs end, of `action` itself, and of the longest GUI pause."""
    # Opening a project replaces the pages. Searching on every poll would slow the jobs.
    runners = panel.findChildren(JobRunner) if panel.project.path is None else []

    def is_busy():
        is_current = panel.get_page("Measure").session.is_current
        return not (is_current and panel.project.is_idle) or any(each.busy for each in runners)

    ticks = [perf_counter()]
    timer = QTimer(interval=5, timeout=lambda: ticks.append(perf_counter()))
    timer.start()
    action()
    action_seconds = perf_counter() - ticks[0]
    while is_busy():
        run_event_loop(5)
    ticks.append(perf_counter())
    timer.stop()
    return ticks[-1] - ticks[0], action_seconds, max(end - start for start, end in pairwise(ticks))


def main(size, directory, *names):
    """Print a table row for each button, or for those in `names`."""
    inputs, viewer = Inputs(size, directory).load("grey", "labels"), napari.Viewer()
    gc.freeze()  # as the command does
    layer_data = [(inputs.grey, LAYER_OPTIONS, "image"), (inputs.labels, LAYER_OPTIONS, "labels")]
    panel = configure_viewer(viewer, layer_data)
    grey, labels = viewer.layers
    separate, measure, generate, study, train, pack, simulate, texture = map(
        panel.get_page,
        ("Separate", "Measure", "Generate", "Scale study", "Train", "Pack", "Simulate", "Texture"),
    )
    compare, mesh, grid = map(panel.get_page, ("Compare", "Mesh", "Parameter study"))
    generate.sample_form.count.value = inputs.stone_count
    train.form.epochs.value = 1
    for form in (pack.form, grid.form):
        for box in form.sides:
            box.show_value(inputs.get_side_length(2))
            box.entered.emit(box.value)
        form.grading.max_size.show_value(min(16, inputs.get_side_length(2) / 3))
    grid.grid.seeds.value, project_path = 2, inputs.directory / "project.aggregen"
    grid.grid.rows[0].values.setText("1 2")

    def set_new_study_directory():
        grid.grid.directory.value = inputs.directory / str(perf_counter())

    def add_pack():
        for layer in inputs.load("pack_2d").pack_2d.add_to(viewer):
            layer.metadata["call"] = ""  # so that it is removed with the results

    def set_new_model_path():
        train.form.file.value = str(inputs.directory / f"{perf_counter()}.safetensors")

    def select_specimen():
        simulate.specimen_form.layer.value = labels

    def add_texture_target():
        region = inputs.labels[inputs.texture_region]
        target = viewer.add_labels(region, metadata={"shapes": None}, **LAYER_OPTIONS)
        time_action(panel, partial(run_event_loop, 100))
        assert texture.concrete_form.labels.value is target

    open_project = partial(panel.project.open_path, project_path, close_layers=True)
    cases = [
        ("Separate", "Separate", separate.run_button.click, grey, None),
        ("Measure", "Measure", measure.session.reload_layer, labels, None),
        ("Generate", "Generate", generate.generate_button.click, labels, None),
        ("Generate", "Sample", generate.sample_button.click, labels, None),
        ("Scale study", "Scale study", study.run_button.click, labels, None),
        ("Pack", "Pack", pack.pack_button.click, labels, None),
        ("Compare", "Compare", compare.run_button.click, labels, add_pack),
        ("Mesh", "Mesh", mesh.mesh_button.click, labels, add_pack),
        ("Simulate", "Simulate", simulate.run_button.click, labels, select_specimen),
        ("Texture", "Texture", texture.run_button.click, labels, add_texture_target),
        ("Train", "Train, 1 epoch", train.train_button.click, labels, set_new_model_path),
        (
            "Parameter study",
            "Study, 4 runs",
            grid.run_button.click,
            labels,
            set_new_study_directory,
        ),
        ("Pack", "Save project", partial(panel.project.save_path, project_path), labels, add_pack),
        ("Pack", "Open project", open_project, None, None),
    ]
    for step, name, action, active_layer, prepare in cases:
        if names and name not in names:
            continue
        panel.show_step(step)
        runs, memory = [], []
        while len(runs) < 2 and sum(run[0] for run in runs) < MAX_REPEAT_SECONDS:
            viewer.layers.selection.active = active_layer
            time_action(panel, prepare or (lambda: None))
            for _ in range(2):
                time_action(panel, partial(run_event_loop, 300))
            memory.append(measure_extra_megabytes(lambda: runs.append(time_action(panel, action))))  # noqa: B023
            for result_layer in [layer for layer in viewer.layers if "call" in layer.metadata]:
                viewer.layers.remove(result_layer)
        totals, clicks, pauses = zip(*runs, strict=True)
        print(
            f"| {name} | {size} | {' / '.join(f'{total:.3g}' for total in totals)} s | "
            f"{1e3 * max(clicks):.0f} ms | {' / '.join(f'{1e3 * pause:.0f}' for pause in pauses)} "
            f"ms | {memory[0]:,.0f} MB |",
            flush=True,
        )
    viewer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
