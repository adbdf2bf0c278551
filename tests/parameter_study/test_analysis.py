import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import napari_aggregen as ag


def create_runs(seed_count, **grid):
    index = pd.MultiIndex.from_product([*grid.values(), range(seed_count)], names=[*grid, "seed"])
    return index.to_frame(index=False).assign(status="ok", reason="", note="", ndim=3, unit="mm")


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.integers(2, 5), st.integers(3, 6))
def test_intervals_and_p_values_equal_scipys(seed, level_count, seed_count):
    rng = np.random.default_rng(seed)
    runs = create_runs(seed_count, gap=range(level_count), shape=["box", "disc"])
    runs["diffusivity"] = 1e-12 * rng.normal(20 + runs["gap"], 1 + runs["gap"])
    runs.loc[rng.integers(len(runs)), ["status", "diffusivity"]] = "failed", 1.0
    study = ag.analyze_parameter_study(runs)
    for shape, rows in runs.query("status == 'ok'").groupby("shape"):
        samples = [values.to_numpy() for _, values in rows.groupby("gap")["diffusivity"]]
        (effect,) = study.effects[study.effects["shape"] == shape].itertuples()
        assert effect.p_value == pytest.approx(stats.f_oneway(*samples, equal_var=False).pvalue)
        assert effect.change == pytest.approx(samples[-1].mean() / samples[0].mean() - 1)
        expected = [stats.ttest_1samp(sample, 0).confidence_interval() for sample in samples]
        actual = study.means.loc[study.means["shape"] == shape, ["lower", "upper"]]
        np.testing.assert_allclose(actual, expected)


def test_noise_is_called_an_effect_in_about_one_series_of_twenty():
    runs = create_runs(5, elongation=range(5), gap=range(600))
    runs["diffusivity"] = np.random.default_rng(0).normal(1, 0.01 * (1 + runs["elongation"]))
    effects = ag.analyze_parameter_study(runs).effects.query("parameter == 'elongation'")
    assert 0.025 < (effects["verdict"] == "effect").mean() < 0.08


def test_results_without_scatter_and_single_seeds():
    runs = create_runs(2, gap=[1, 2]).assign(porosity=0.0, stone_count=[5, 5, 9, 9], d50=np.nan)
    effects = ag.analyze_parameter_study(runs).effects.set_index("result")["verdict"]
    assert effects.to_dict() == {"porosity": "within the scatter", "stone_count": "effect"}
    single = ag.analyze_parameter_study(runs.query("seed == 0"))
    assert set(single.effects["verdict"]) == {"too few runs"}
    assert "too few runs" in single.describe()


@pytest.mark.parametrize(
    ("bias", "scatter", "expected_size"),
    [(0, 0.005 / 1.96, 50 * 0.5 ** (2 / 3)), (0.02, 0, 100), (0, 1e-5, 20)],
)
def test_representative_size_of_a_known_model(bias, scatter, expected_size):
    runs = create_runs(400, size=[20, 30, 50])
    noise = np.random.default_rng(0).normal(0, scatter * (50 / runs["size"]) ** 1.5)
    runs["youngs_modulus"] = 30 * (1 - bias * 50 / runs["size"] + noise)
    study = ag.analyze_parameter_study(runs)
    (row,) = study.sizes.itertuples()
    assert row.representative_size == pytest.approx(expected_size, rel=0.1)
    assert row.limit == pytest.approx(30, rel=1e-3)
    assert row.is_extrapolated == (expected_size > 50) == ("extrapolated" in study.describe())


def test_figure_shows_the_means_and_marks_a_series_within_the_scatter():
    runs = create_runs(3, elongation=[2, 1], stones=["$a.csv$", "flaky"])
    effect = runs["elongation"] * (runs["stones"] == "flaky")
    runs["diffusivity"] = 1 + 0.01 * runs["seed"] + effect
    study = ag.analyze_parameter_study(pd.read_csv(io.StringIO(runs.to_csv(index=False))))
    assert "against elongation: beyond the scatter in 1 of 2 series" in study.describe()
    (axes,) = study.figure().axes
    lines = [container.lines[0] for container in axes.containers]
    np.testing.assert_allclose(lines[1].get_xydata(), [[1, 2.01], [2, 3.01]])
    assert [line.get_linestyle() for line in lines] == [":", "-"]
    assert axes.get_legend().get_texts()[0].get_text().endswith("(within the scatter)")
    figure = study.figure("stones", "diffusivity")
    figure.savefig(io.BytesIO())
    assert len(figure.axes[0].get_xticks()) == 2
    with pytest.raises(ValueError, match="parameter must be one of 'elongation', 'stones'"):
        study.figure("gap")


def test_summary_reports_the_x_axis_only_for_aligned_stones():
    runs = create_runs(3, orientation=[0, 90])
    mean, sign = 1 + 0.001 * runs["seed"], 1 - runs["orientation"] / 45
    for difference in (0, 0.2):
        along_x, along_y = mean + difference * sign, mean - difference * sign
        table = runs.assign(diffusivity=mean, diffusivity_x=along_x, diffusivity_y=along_y)
        text = ag.analyze_parameter_study(table).describe()
        assert "Diffusivity against orientation: within the scatter" in text
        assert ("along x against orientation: -33 % from 0 to 90" in text) == bool(difference)
