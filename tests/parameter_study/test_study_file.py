import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_aggregen as ag
from napari_aggregen.parameter_study.api import load_runs
from napari_aggregen.parameter_study.parameters import TYPES

TEXT = """stones = "crushed"
seeds = 2
[pack]
size = [30, 30]
spacing = 0.25
fraction = 0.3
grading = {smallest = 2, largest = 4}
[vary]
"""
MISTAKES = [
    ("seeds = 2", "seeds = 2,5", "line 2.*decimal point"),
    ("seeds = 2", "seed = 2", "Write seeds = 5"),
    ("seeds = 2", "seeds = [1, 1]", "distinct"),
    ("seeds = 2", "seeds = true", "seeds must be a number"),
    ("seeds = 2", "format = 2", "Upgrade"),
    ("seeds = 2", "gap = 1", r"Move it to \[pack\]"),
    ("seeds = 2", 'properties = ["strength"]', "'stiffness', 'diffusivity', got 'strength'"),
    ("seeds = 2", 'model = "a.safetensors"', "there is no file"),
    ("seeds = 2", 'plane = "flat"', "plane must be one of"),
    ('"crushed"', '"crushd"', "no file.*The presets are"),
    ('stones = "crushed"', "", "stones is missing"),
    ("[pack]", "[packing]", "Did you mean pack"),
    ("[pack]", "[pack]\nseeds = 3", "above the first line"),
    ("[pack]", "[pack]\nelongation = 3", r"Move it to \[descriptors\]"),
    ("[pack]", '[pack]\nperiodic = "no"', "true or false"),
    ("0.3", "30", "For 60 %, give 0.6"),
    ("0.3", "[0.2, 0.3]", r"belongs in \[vary\]"),
    ("0.3", "nan", "fraction must be a number"),
    ("[30, 30]", "[200, 200, 200]", "exceeds the limit"),
    (", largest = 4", "", "grading must be Fuller's curve"),
    ("smallest = 2, largest = 4", "sizes = [2, 4], passing = [0]", "2 sizes, but 1"),
    ("[vary]", "[materials]\nmortar = [25, 0.2]", "Did you mean mortar.youngs_modulus"),
    ("[vary]", "[materials]\naggregate.youngs_modulus = 70", "Give 'mortar' too"),
    ("[vary]", "[descriptors]\nflatness = 2", "cannot be edited in a 2D table"),
    *(
        ("[vary]", f"[vary]\n{line}", message)
        for line, message in [
            ("elongatoin = [1, 2]", "Did you mean elongation"),
            ("elongation = 2", "must be a list"),
            ("elongation = [1, 1.0]", "twice"),
            ('elongation = ["1"]', "must be a number"),
            ("elongation = [2, 0.5]", "At elongation = 0.5: elongation must be from 1"),
            ("gap = [1]\npack.gap = [2]", "listed twice"),
            ("size = [30, 3]", "At size = 3: .*larger than the domain"),
            ("spacing = [0.25, 2]", "At spacing = 2: .*under 2 pixels"),
            ("mortar.poisson_ratio = [0.2, 0.5]", "Poisson's ratio between"),
            ("mortar.youngs_modulus = [20000, 30000]", "Set aggregate.youngs_modulus"),
            ("itz.diffusivity = [2, 5]", "no effect: it needs itz above 0"),
            ("spread = [5, 10]", "no effect: it needs an angle"),
            ("sieve_size = [2, 3]", "the grading sets the stones' sizes"),
            ("roll = [0, 30]", "the pack rotates the stones"),
            (f"gap = {list(range(300))}\nitz = {list(range(300))}", "180,000 runs.*100,000"),
        ]
    ),
]


def get_keys(path):
    return [run.key for run in load_runs(path, lambda: None)]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake_is_named_before_anything_is_written(tmp_path, old, new, message):
    (tmp_path / "a.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(ValueError, match=rf"^a\.toml: .*{message}"):
        ag.run_parameter_study(tmp_path / "a.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_equivalent_files_give_the_same_runs(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(TEXT + "grading.largest = [4, 5]")
    expected = get_keys(path)
    assert len(set(expected)) == 4
    for line in ('"grading.largest" = [4.0, 5]', "[vary.pack.grading]\nlargest = [4, 5] # µ"):
        path.write_text(TEXT + line, "utf-8-sig", newline="\r\n")
        assert get_keys(path) == expected
    path.write_text(TEXT, "utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        get_keys(path)


VALUES = st.recursive(
    st.sampled_from([0, 1, -1, 2.5, 10**400, float("inf"), True, "", "measured", "mm"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("a"), values),
    max_leaves=4,
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([name for name in TYPES if "eta" not in name]), VALUES, st.booleans())
def test_any_value_is_accepted_or_refused_with_a_value_error(name, value, is_listed):
    pack = {"size": [30, 30], "spacing": 1, "fraction": 0.3}
    study = {"stones": "flaky", "pack": pack, "vary": {name: [value] if is_listed else value}}
    try:
        runs = load_runs(study, lambda: None)
    except ValueError as error:
        runs = str(error)
    assert name in runs if isinstance(runs, str) else runs[0].point.keys() == {name}
