from pathlib import Path

import pandas as pd
from ellipsoids import create_ellipsoids

import napari_aggregen as ag


def test_compares_the_real_layer_with_the_synthetic_one(driver, qtbot):
    widget = driver.compare
    real = driver.add_layer(create_ellipsoids((160, 160), 80, (3, 5)), name="real")
    assert not widget.run_button.isEnabled()
    labels = create_ellipsoids((160, 160), 40, (3, 5), seed=1)
    stones = ag.Mesostructure.from_labels(labels, spacing=0.5).add_to(driver.viewer)[1]
    assert widget.form.layers == (real, stones)
    assert widget.form.other.count() == 2
    driver.click_button(widget.run_button)
    assert "reference has no pixel size" in widget.message.text()

    real.scale, real.units = (0.5, 0.5), "mm"
    driver.click_button(widget.run_button)
    assert widget.verdict.text().startswith("'scan stones' against 'real'. Different in")
    assert len(widget.plot.figure.axes[0].patches) == len(widget.result.table)
    widget.panel_choice.setCurrentIndex(widget.panel_choice.findData("gap"))
    assert widget.plot.figure.axes[0].get_xlabel().endswith("(mm)")
    widget.plot.export(Path("gap.csv"))
    assert set(pd.read_csv("gap.csv")["quantity"]) == {"gap"}

    with qtbot.waitSignal(widget.jobs.stopped, timeout=120_000):
        widget.run_button.click()
        widget.jobs.cancel()
    assert (widget.result, widget.verdict.text()) == (None, "")
