import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage import io
from support import compute_mean_label_iou, create_label_image, create_label_volume

import napari_aggregen as ag
from napari_aggregen.cli import main
from napari_aggregen.sample_slice import GREY

LONG_RUN_ARGUMENTS = ["train", "--architecture", "paper", "--procedural", "8500"]


def test_out_writes_table_labels_figure_and_study(capsys):
    tifffile.imwrite("core $7$.tif", create_label_image())
    assert main(["core $7$.tif", "--spacing", "0.2x0.1", "--unit", "um", "--out", "a/b"]) == 0
    table = ag.read_table("a/b/core $7$_stones.csv")
    assert table["area"].tolist() == pytest.approx(
        0.02 * np.bincount(create_label_image().ravel())[1:]
    )
    assert set(table["unit"]) == {"µm"}
    with tifffile.TiffFile("a/b/core $7$_generated.aggregen.tif") as file:
        assert file.pages[0].resolution == pytest.approx((10, 5))
        assert file.imagej_metadata["unit"] == "micron"
        score = compute_mean_label_iou(create_label_image(), file.asarray())
    assert score > 0.98
    assert f"6 stones, mean IoU {score:.3f}" in capsys.readouterr().out
    indices = pd.read_csv("a/b/core $7$_indices.csv")
    expected = ag.measure_shape_indices(create_label_image(), spacing=(0.2, 0.1), unit="um")
    pd.testing.assert_frame_equal(indices, expected.assign(unit="µm"))
    assert "roundness" not in table  # `generate` would honour it
    specimen = pd.read_csv("a/b/core $7$_summary.csv").iloc[0]
    assert specimen[["stone_count", "unit"]].tolist() == [6, "µm"]
    assert specimen["specific_surface"] == pytest.approx(
        indices["perimeter"].sum() / table["area"].sum()
    )
    assert b"/Count 1 " in Path("a/b/core $7$_report.pdf").read_bytes()
    assert io.imread("a/b/core $7$_comparison.png").std() > 10
    summary = pd.read_csv("a/b/core $7$_study/summary.csv")
    assert summary.set_index("factor")["iou"][1] == pytest.approx(score, abs=1e-3)


@pytest.mark.parametrize("slice_names", [[], ["1", "2", "4"]])
def test_segment_option_measures_the_stones_of_a_grey_scan(slice_names):
    grey = ag.read_image(GREY).data[200:400, 200:400]
    Path("core").mkdir()
    for name in slice_names:
        tifffile.imwrite(f"core/{name}.tif", grey)
    tifffile.imwrite("core.tif", grey)
    source = ["core", "--per-slice"] if slice_names else ["core.tif"]
    assert (
        main([*source, "--segment", "--stones", "bright", "--spacing", "0.1", "--out", "out"]) == 0
    )
    expected = ag.separate(grey, stones="bright")
    labels = ag.read_image("out/core_labels.aggregen.tif")
    assert labels.spacing[-1] == pytest.approx(0.1)
    assert ((labels.data[-1] if slice_names else labels.data) > 0).tolist() == (
        expected > 0
    ).tolist()
    table = ag.read_table("out/core_stones.csv")
    assert len(table) == expected.max() * max(len(slice_names), 1)
    assert set(table.get("slice", [])) == {int(name) - 1 for name in slice_names}


def test_out_runs_without_napari_and_qt():
    script = (
        "import sys; sys.modules.update(napari=None, qtpy=None, magicgui=None);"
        "from napari_aggregen.cli import main; sys.exit(main(['--out', '.']))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(ag.read_table("sample_stones.csv")) > 100


def test_model_option_adds_trained_model_to_study(capsys):
    tifffile.imwrite("core.tif", create_label_image(3, 4))
    options = "--architecture paper --reduced --epochs 2 --spacing 0.1 --out custom.safetensors"
    assert main(["train", "core.tif", *options.split()]) == 0
    assert str(ag.load_model("custom.safetensors").report) in capsys.readouterr().out
    assert (
        main(["core.tif", "--spacing", "0.1", "--model", "custom.safetensors", "--out", "."]) == 0
    )
    assert set(pd.read_csv("core_study/summary.csv")["model"]) == {"bundled", "custom"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "not a file"),
        (["truncated.tif"], "cannot be read"),
        (["grey.tif"], "Or add --segment"),
        (["core.aggregen"], "Omit --out"),
        (["empty.tif"], "no stones"),
        (["truncated.raw"], "--shape, --dtype"),
        (["empty.tif", "--channel", "1"], "--channel"),
        (["empty.tif", "--unit", "mm"], "--spacing"),
        (["--model", "truncated.tif"], "not a safetensors file"),
        (["train", "empty.tif"], "0 usable stones"),
        ([*LONG_RUN_ARGUMENTS, "--device", "cpu"], "--reduced"),
    ],
)
def test_invalid_input_prints_error_and_writes_nothing(arguments, message, capsys):
    Path("truncated.tif").write_bytes(b"II")
    Path("truncated.raw").write_bytes(b"II")
    tifffile.imwrite("grey.tif", np.random.default_rng(0).random((50, 50)))
    tifffile.imwrite("empty.tif", np.zeros((50, 50), np.uint8))
    assert main([*arguments, "--out", "out"]) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("flags", [[], ["--per-slice"]])
def test_slice_directory_output_keeps_spacing(flags):
    labels = create_label_volume(1, 2)
    Path("core").mkdir()
    for index, image in enumerate(labels):
        tifffile.imwrite(f"core/{index}.tif", image)
    assert main(["core", "--spacing", "0.11x0.09x0.09", *flags, "--out", "."]) == 0
    assert ("slice" if flags else "volume") in ag.read_table("core_stones.csv")
    assert ("flakiness_index" in pd.read_csv("core_summary.csv")) == (not flags)
    generated = ag.read_image("core_generated.aggregen.tif")
    assert (generated.spacing, generated.unit) == ((0.11, 0.09, 0.09), "mm")
    assert compute_mean_label_iou(labels, generated.data) > 0.95


def test_existing_output_requires_overwrite(capsys):
    Path("core_stones.csv").write_text("earlier")
    arguments = ["core.raw", "--shape", "87x174", "--dtype", "int32", "--out", "."]
    assert main(arguments) == 1  # before the input, which does not exist yet, is read
    assert "core_stones.csv. Add --overwrite" in capsys.readouterr().err
    create_label_image(1, 2).tofile("core.raw")
    assert main(arguments) == 1
    assert Path("core_stones.csv").read_text() == "earlier"
    assert main([*arguments, "--overwrite"]) == 0
    assert len(ag.read_table("core_stones.csv")) == 2


@pytest.mark.parametrize("name", ["indices.csv", "summary.csv", "report.pdf"])
def test_every_output_is_guarded(name, capsys):
    Path(f"sample_{name}").write_text("earlier")
    assert main(["--out", "."]) == 1
    assert f"sample_{name}. Add --overwrite" in capsys.readouterr().err


def test_stack_with_gap_requires_per_slice(capsys):
    labels, indices = create_label_volume(1, 2)[12:22], [0, 1, 2, 6, 9]
    Path("core").mkdir()
    for index in indices:
        tifffile.imwrite(f"core/{index}.tif", labels[index])
    assert main(["core", "--out", "."]) == 1
    assert "between 2.tif and 6.tif" in capsys.readouterr().err
    assert main(["core", "--per-slice", "--out", "."]) == 0
    assert ag.read_table("core_stones.csv")["slice"].unique().tolist() == indices
    generated = ag.read_image("core_generated.aggregen.tif").data
    assert compute_mean_label_iou(labels[indices], generated[indices]) > 0.95
