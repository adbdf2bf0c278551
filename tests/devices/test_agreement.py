"""Every public function that takes `device` gives the CPU's result on CUDA."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from small_vgg import create_synthetic_slice
from support import (
    compute_reference_etas,
    compute_relative_error,
    create_label_image,
    create_label_volume,
    get_eta_names,
)

import napari_aggregen as ag
from napari_aggregen.cli import main
from napari_aggregen.descriptors.crops import Crop
from napari_aggregen.training import augmentation, field_task

pytestmark = pytest.mark.usefixtures("cuda")
LABELS, TRAINING_LABELS = create_label_image(4, 4), create_label_image(6, 8, radius=14)
GREY, GREY_LABELS = create_synthetic_slice()
PAPER_OPTIONS = {"architecture": "paper", "size": 32, "width": 1 / 8, "epochs": 3}
COVERED_FUNCTIONS = set()


def mark_covered(*names):
    COVERED_FUNCTIONS.update(names)
    return lambda test: test


def run_on_both_devices(function, *arguments, **options):
    return [function(*arguments, **options | {"device": device}) for device in ("cpu", "cuda")]


def assert_same_stones(expected, actual):
    assert [mask.sum() for mask in actual.masks] == [mask.sum() for mask in expected.masks]
    assert actual.table["status"].tolist() == expected.table["status"].tolist()
    assert min(map(Crop.compute_iou, expected.crops(), actual.crops())) > 0.98


@pytest.fixture(autouse=True)
def _shorten_epochs(monkeypatch):
    monkeypatch.setattr(augmentation, "EXAMPLES_PER_EPOCH", {2: 256, 3: 16})
    monkeypatch.setattr(field_task, "STEPS_PER_EPOCH", 3)


def test_every_public_function_with_a_device_parameter_is_covered():
    members = {name: getattr(ag, name) for name in ag.__all__}
    functions = {name: vars(member).get("__init__", member) for name, member in members.items()}
    assert {
        name
        for name, function in functions.items()
        if inspect.isfunction(function) and "device" in inspect.signature(function).parameters
    } == COVERED_FUNCTIONS


@mark_covered("generate")
@pytest.mark.parametrize("project", [True, False])
@pytest.mark.parametrize("ndim", [2, 3])
def test_generate(ndim, project):
    table = ag.measure(LABELS if ndim == 2 else create_label_volume())
    table = pd.concat([table, table.round(6), ag.measure(LABELS, order=4)][: 5 - ndim])
    factors = np.geomspace(0.1, 30 if ndim == 2 else 5, len(table))
    assert_same_stones(*run_on_both_devices(ag.generate, table, factor=factors, project=project))


def test_generate_measures_its_masks_exactly():
    shapes = ag.generate(ag.measure(LABELS), spacing=(1, 0.5), device="cuda")
    for mask, constants in zip(shapes.masks, shapes.table[get_eta_names()].to_numpy(), strict=True):
        assert compute_relative_error(constants, compute_reference_etas(mask, (1, 0.5))) < 1e-10


@pytest.mark.parametrize(
    "invalid_constants", [{"eta_4_0": 1e-5}, {"eta_7_0": 50}, {"eta_2_0": 1e9}]
)
def test_generate_repairs_impossible_moments(invalid_constants):
    table = (
        ag.measure(LABELS).head(2).filter(regex="^(label|area|eta_)").assign(**invalid_constants)
    )
    with pytest.warns(ag.NearestShapeWarning):
        masks = ag.generate(table, device="cuda").masks
    assert [mask.sum() for mask in masks] == table["area"].tolist()
    assert [ndimage.label(mask)[1] for mask in masks] == [1, 1]


def test_generate_with_the_paper_model():
    model = ag.train(TRAINING_LABELS, device="cpu", **PAPER_OPTIONS | {"epochs": 30})
    tables = [ag.measure(TRAINING_LABELS, order=order).head(4) for order in (4, 7)]
    expected, actual = run_on_both_devices(ag.generate, pd.concat(tables), model=model)
    assert np.mean(list(map(Crop.compute_iou, expected.crops(), actual.crops()))) > 0.95
    assert model.device.type == "cpu"


@mark_covered("homogenize_elasticity", "homogenize_diffusion", "stiffness")
@pytest.mark.parametrize("shape", ["box", "cylinder"])
def test_simulations(shape):
    z, y, x = np.indices((9, 12, 12)) - 5.5
    labels = (np.sqrt(z**2 + y**2 + (x - 1) ** 2) < 3.5).astype(int)
    specimen = np.hypot(y, x) < (6 if shape == "cylinder" else np.inf)
    structure = ag.Mesostructure.from_labels(labels, itz=0.1, specimen=specimen)
    for function in (ag.homogenize_elasticity, ag.homogenize_diffusion):
        expected, actual = run_on_both_devices(function, structure)
        np.testing.assert_allclose(
            actual.tensor, expected.tensor, atol=2e-4 * expected.tensor.max()
        )
    expected, actual = run_on_both_devices(ag.stiffness, structure)
    assert actual.modulus == pytest.approx(expected.modulus, rel=1e-5)


@mark_covered("edit")
def test_edit():
    expected, actual = run_on_both_devices(ag.edit, ag.measure(LABELS), triangularity=0.3)
    np.testing.assert_allclose(actual["triangularity"], 0.3, rtol=1e-4)
    assert (
        compute_relative_error(actual[get_eta_names()], expected[get_eta_names()].to_numpy()) < 0.01
    )


@mark_covered("sample")
def test_sample():
    table = ag.measure(LABELS)
    expected, actual = run_on_both_devices(ag.sample, table, 40)
    assert actual.equals(ag.sample(table, 40, device="cuda"))
    np.testing.assert_allclose(actual["area"], expected["area"])
    # A pixel may swap two parents' ranks, and so give a few stones another partner.
    pairs = zip(
        actual[get_eta_names()].to_numpy(), expected[get_eta_names()].to_numpy(), strict=True
    )
    assert np.median([compute_relative_error(*pair) for pair in pairs]) < 0.01


@mark_covered("pack")
@pytest.mark.parametrize(("labels", "fraction"), [(LABELS, 0.5), (create_label_volume(), 0.25)])
def test_pack(labels, fraction):
    table = ag.measure(labels, spacing=0.2, unit="mm")
    options = {"size": (40,) * labels.ndim, "spacing": 0.4, "grading": ag.fuller(2, 8)}
    first, second = (ag.pack(table, fraction=fraction, device="cuda", **options) for _ in range(2))
    assert np.mean(first.labels > 0) == pytest.approx(fraction, abs=0.01)
    np.testing.assert_array_equal(first.labels, second.labels)


@mark_covered("scale_study")
def test_scale_study():
    options = {"factors": [0.5, 2], "unprojected": True}
    expected, actual = run_on_both_devices(ag.scale_study, LABELS, **options)
    np.testing.assert_allclose(actual.summary["iou"], expected.summary["iou"], atol=1e-3)


@mark_covered("train")
@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 3},
        {"epochs": 1, "start": "scratch"},
        {"epochs": 1, "source": create_label_volume(4, 4, radius=8)},
        PAPER_OPTIONS,
        PAPER_OPTIONS | {"scale_augmentation": True},
    ],
)
def test_train(options):
    expected, actual = run_on_both_devices(ag.train, **{"source": TRAINING_LABELS} | options)
    np.testing.assert_allclose(actual.report.losses, expected.report.losses, rtol=0.1)
    assert actual.device.type == "cpu"


@pytest.mark.parametrize("options", [{"epochs": 3}, PAPER_OPTIONS])
def test_train_resumes_a_cancelled_run(options):
    options = options | {"source": TRAINING_LABELS, "device": "cuda"}
    with pytest.raises(ZeroDivisionError):
        ag.train(
            checkpoint="run", watch=lambda status: len(status.losses) == 4 and 1 / 0, **options
        )
    resumed, uninterrupted = ag.train(checkpoint="run", **options), ag.train(**options)
    np.testing.assert_allclose(resumed.report.losses, uninterrupted.report.losses, rtol=0.01)


@mark_covered("segment_scan", "separate")
@pytest.mark.filterwarnings("ignore::napari_aggregen.UncertainSegmentationWarning")
def test_segment_scan():
    expected, actual = run_on_both_devices(ag.segment_scan, GREY)
    assert actual.labels.any()
    assert np.mean(actual.phases == expected.phases) > 0.99
    assert np.mean((ag.separate(GREY, device="cuda") > 0) == (expected.labels > 0)) > 0.98


@mark_covered("train_segmenter")
@pytest.mark.filterwarnings("ignore::napari_aggregen.UncertainSegmentationWarning")
def test_train_segmenter():
    annotations = np.zeros(GREY.shape, np.uint8)
    annotations[::7, ::7] = 2 - (GREY_LABELS[::7, ::7] > 0)
    models = run_on_both_devices(ag.train_segmenter, GREY, annotations, steps=3)
    assert models[1].device.type == "cpu"
    expected, actual = (ag.separate(GREY, model=model, device="cpu") > 0 for model in models)
    assert np.mean(actual == expected) > 0.98


@mark_covered("stylize", "texturize")
@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize(
    ("name", "images", "options"),
    [
        ("texturize", (create_label_image(2, 3, 15), GREY, GREY_LABELS), {}),
        ("stylize", (GREY, GREY.T), {"mask": GREY_LABELS}),
        ("stylize", (GREY, GREY.T), {"preset": "paper", "size": 48}),
    ],
)
def test_texture(texture_options, name, images, options, draft):
    expected, actual = run_on_both_devices(
        getattr(ag, name), *images, draft=draft, **texture_options | options
    )
    assert np.abs(actual.astype(float) - expected).mean() < 1


@mark_covered("write_pairs")
def test_write_pairs(texture_options):
    for device in ("cpu", "cuda"):
        ag.write_pairs(
            [create_label_image(2, 3, 15)],
            GREY,
            GREY_LABELS,
            device,
            **texture_options | {"device": device},
        )
    expected, actual = (
        ag.read_image(next(Path(name, "images").iterdir())).data for name in ("cpu", "cuda")
    )
    assert np.abs(actual.astype(float) - expected).mean() < 1


@mark_covered("GeneralizedConv2d")
@pytest.mark.parametrize("per_channel", [False, True])
def test_generalized_convolution(per_channel):
    expected, actual = run_on_both_devices(ag.GeneralizedConv2d, 3, 4, 3, per_channel=per_channel)
    actual.load_state_dict(expected.state_dict())
    images = torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    outputs = actual(images.to("cuda")).cpu()
    torch.testing.assert_close(outputs, expected(images), atol=2e-3, rtol=0)


def test_command():
    ag.write_labels(LABELS, "stones.tif")
    for device in ("cpu", "cuda"):
        main(["stones.tif", "--out", device, "--device", device])
    assert sorted(path.name for path in Path("cuda").iterdir()) == sorted(
        path.name for path in Path("cpu").iterdir()
    )


@mark_covered("run_parameter_study")
def test_parameter_study(tmp_path):
    pack = {"size": [24, 24], "spacing": 0.25, "fraction": 0.3, "shapes": 6}
    study = {
        "stones": "crushed",
        "seeds": 1,
        "pack": pack | {"grading": {"smallest": 1, "largest": 3}},
    }
    expected, actual = (
        ag.run_parameter_study(study, tmp_path / device, device=device)
        for device in ("cpu", "cuda")
    )
    assert actual["reason"].tolist() == [""]
    results = ["youngs_modulus", "diffusivity", "d50"]
    np.testing.assert_allclose(actual[results], expected[results], rtol=0.05)
