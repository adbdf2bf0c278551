import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from distributed import Client, LocalCluster

import napari_aggregen as ag
from napari_aggregen.cli import main
from napari_aggregen.parameter_study import run

PACK = {"size": [30, 30], "spacing": 0.25, "fraction": 0.3, "periodic": True, "shapes": 6}
GRADING = {"smallest": 1.5, "largest": 4}
STUDY = {"stones": "crushed", "seeds": 2, "pack": PACK | {"grading": GRADING}}
ELONGATIONS = STUDY | {"vary": {"elongation": [1, 2.5]}}


def run_study(study, output_directory="out", **options):
    return ag.run_parameter_study(study, output_directory, **{"progress": False} | options)


def get_modification_times(output_directory="out"):
    return {
        path.name: path.stat().st_mtime_ns for path in Path(output_directory).glob("runs/*.json")
    }


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected_table(tmp_path_factory):
    return run_study(ELONGATIONS, tmp_path_factory.mktemp("expected"))


def test_rows_equal_a_hand_written_loop():
    stones = ag.sample("crushed", 20)
    Path("inputs").mkdir()
    ag.write_table(stones, "inputs/stones.csv")
    Path("inputs/sieves.csv").write_text(
        "Sieve (µm);Passing (%)\n1500;0\n3000;60\n4000;100", "utf-8"
    )
    study = {
        "stones": "stones.csv",
        "seeds": [7],
        "plane": "strain",
        "descriptors": {"elongation": 2},
        "pack": PACK | {"grading": {"file": "sieves.csv"}, "itz": 0.05},
        "materials": {
            "mortar": {"youngs_modulus": 30, "diffusivity": 2},
            "itz": {"diffusivity": 9},
        },
        "vary": {"aggregate.youngs_modulus": [10, 80], "pack.fraction": [0.2, 0.3]},
    }
    Path("inputs/study.toml").write_text(tomli_w.dumps(study))
    table = run_study("inputs/study.toml")
    assert list(table)[:4] == ["aggregate.youngs_modulus", "fraction", "seed", "status"]
    assert table.iloc[:, :2].to_numpy().tolist() == [[10, 0.2], [10, 0.3], [80, 0.2], [80, 0.3]]
    options = PACK | {"grading": {1.5: 0, 3: 60, 4: 100}, "itz": 0.05, "seed": 7}
    for row in table.to_dict("records"):
        structure = ag.pack(
            ag.edit(stones, elongation=2), **options | {"fraction": row["fraction"]}
        )
        materials = {"mortar": (30, 0.2), "aggregate": (row["aggregate.youngs_modulus"], 0.2)}
        elastic = ag.homogenize_elasticity(structure, materials, plane="strain")
        diffusion = ag.homogenize_diffusion(structure, {"mortar": 2, "itz": 9})
        expected = ag.summarize_specimen(structure).to_dict() | {
            "youngs_modulus": elastic.youngs_modulus,
            "youngs_modulus_y": elastic.directional_moduli["y"],
            "diffusivity": diffusion.diffusivity,
            "diffusivity_x": diffusion.tensor[0, 0],
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert row["measured_elongation"] == pytest.approx(2, rel=0.05)
    written = pd.read_csv("out/results.csv", float_precision="round_trip")
    pd.testing.assert_frame_equal(
        written.select_dtypes(float).dropna(axis=1), table.select_dtypes(float)
    )


def test_aligned_stones_are_stiffer_and_more_permeable_along_their_axis():
    study = STUDY | {"seeds": 1, "descriptors": {"elongation": 3}, "vary": {"orientation": [0, 90]}}
    table = run_study(study)
    for name in ("youngs_modulus", "diffusivity"):
        assert (table[f"{name}_x"] > table[f"{name}_y"]).tolist() == [True, False]


def test_size_study_scales_the_proportions_and_writes_its_files():
    pack = STUDY["pack"] | {"size": [30, 60], "porosity": 0.01}
    study = STUDY | {"properties": ["diffusivity"], "pack": pack, "vary": {"size": [15, [30, 60]]}}
    table = run_study(study)
    assert table["size"].tolist() == [15, 15, 30, 30]
    assert "youngs_modulus" not in table
    records = [json.loads(path.read_text()) for path in Path("out/runs").iterdir()]
    assert {tuple(record["parameters"]["size"]) for record in records} == {(15, 30), (30, 60)}
    assert pd.read_csv("out/representative_size.csv")["result"].tolist() == ["diffusivity"]
    assert "one specimen is within 1 %" in Path("out/summary.txt").read_text("utf-8")
    assert Path("out/figures.pdf").read_bytes().startswith(b"%PDF")


def test_result_with_the_name_of_a_parameter_gets_a_prefix():
    table = run_study(STUDY | {"seeds": 1, "properties": [], "vary": {"porosity": [0, 0.02]}})
    assert table["porosity"].tolist() == [0, 0.02]
    np.testing.assert_allclose(table["measured_porosity"], [0, 0.02], atol=0.002)


def test_jammed_pack_is_a_failed_row_and_is_left_out_of_the_means():
    pack = STUDY["pack"] | {"size": [12, 12]}
    table = run_study(STUDY | {"seeds": 1, "pack": pack, "vary": {"fraction": [0.3, 0.95]}})
    assert table["status"].tolist() == ["ok", "failed"]
    assert "were not placed" in table["reason"][1]
    assert table["youngs_modulus"].isna().tolist() == [False, True]
    means = ag.analyze_parameter_study(table).means.query("result == 'aggregate_fraction'")
    assert means["count"].tolist() == [1, 0]


def test_unexpected_error_is_a_row_and_is_retried(expected_table):
    with mock.patch.object(run, "pack_stones", side_effect=KeyError("lost")):
        table = run_study(ELONGATIONS)
    assert set(table["reason"]) == {"KeyError: 'lost'"}
    pd.testing.assert_frame_equal(run_study(ELONGATIONS), expected_table, check_exact=True)


def test_cancelled_study_resumes_without_repeating_a_run(expected_table):
    def cancel_after_one_run(completed, total):
        if completed:
            raise KeyboardInterrupt

    thread_count = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        run_study(ELONGATIONS, progress=cancel_after_one_run)
    finished = get_modification_times()
    assert len(finished) == 1
    assert not Path("out/results.csv").exists()
    pd.testing.assert_frame_equal(
        run_study(ELONGATIONS, workers=1), expected_table, check_exact=True
    )
    assert finished.items() < get_modification_times().items()
    assert torch.get_num_threads() == thread_count


def test_killed_command_resumes(expected_table, capsys):
    Path("study.toml").write_text(tomli_w.dumps(ELONGATIONS))
    arguments = ["study", "study.toml", "--out", "out", "--workers", "1"]
    command = [sys.executable, "-c", f"from napari_aggregen.cli import main; main({arguments})"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "1 of 4 runs finished\n"
        process.kill()
    finished = get_modification_times()
    assert main(arguments) == 0
    assert "4 of 4 runs succeeded" in capsys.readouterr().out
    assert finished
    assert finished.items() <= get_modification_times().items()
    pd.testing.assert_frame_equal(run_study("study.toml"), expected_table, check_exact=True)


def test_cluster_gives_the_same_table(expected_table):
    Path("study.toml").write_text(tomli_w.dumps(ELONGATIONS))
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    # A cluster sets thread counts in the environment, which later tests would inherit.
    with mock.patch.dict(os.environ), LocalCluster(**options) as cluster:
        with Client(cluster) as client:
            table = run_study(ELONGATIONS)
        assert (
            main(["study", "study.toml", "--out", "b", "--scheduler", cluster.scheduler_address])
            == 0
        )
        with Client(cluster) as client:
            task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(task_counts.values()) >= 8
    pd.testing.assert_frame_equal(table, expected_table, check_exact=True)
    assert Path("b/results.csv").read_bytes() == Path("out/results.csv").read_bytes()


def test_extended_study_keeps_its_runs_and_another_study_is_refused(capsys):
    study = STUDY | {"seeds": 1, "properties": []}
    run_study(study | {"vary": {"gap": [1]}})
    finished = get_modification_times()
    run_study(study | {"seeds": 2, "vary": {"gap": [0.5, 1.0]}})
    assert finished.items() < get_modification_times().items()
    finished, results = get_modification_times(), Path("out/results.csv").read_bytes()
    Path("other.toml").write_text(tomli_w.dumps(study))
    with pytest.raises(FileExistsError, match=r"4 finished runs.*overwrite=True"):
        run_study("other.toml")
    assert main(["study", "other.toml", "--out", "out"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (get_modification_times(), Path("out/results.csv").read_bytes()) == (finished, results)
    assert len(run_study(study, overwrite=True)) == len(get_modification_times()) == 1
    assert not Path("out/effects.csv").exists()


def test_changed_input_file_is_another_study():
    study = STUDY | {"stones": "stones.csv", "seeds": 1, "properties": []}
    stones = ag.sample("crushed", 8)
    ag.write_table(stones, "stones.csv")
    run_study(study)
    ag.write_table(ag.edit(stones, elongation=2), "stones.csv")
    with pytest.raises(FileExistsError, match="input files differ"):
        run_study(study)


def test_foreign_and_damaged_files_are_named():
    study = STUDY | {"seeds": 1, "properties": []}
    Path("results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"already has results\.csv"):
        run_study(study, ".")
    run_study(study)
    (path,) = Path("out/runs").iterdir()
    for text, message in (('{"format": 1, "res', "damaged"), ('{"format": 2}', "Upgrade")):
        path.write_text(text)
        with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
            run_study(study)
