"""A study file and its runs in each released format. They must always resume."""

import json
import shutil
from pathlib import Path
from unittest import mock

import napari_aggregen as ag
from napari_aggregen.parameter_study import api


def test_format_1_resumes_without_repeating_a_run(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "parameter-study-format-1", tmp_path / "a")
    with mock.patch.object(api, "execute_runs", side_effect=AssertionError):
        table = ag.run_parameter_study(directory / "study.toml", directory)
    records = [json.loads(path.read_text()) for path in directory.glob("runs/*.json")]
    expected = {
        each["parameters"]["elongation"]: each["results"]["diffusivity"] for each in records
    }
    assert dict(zip(table["elongation"], table["diffusivity"], strict=True)) == expected
    assert len(expected) == 2
