"""The steps of the workflow: the panel's pages, in order."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from qtpy.QtWidgets import QWidget


@dataclass(frozen=True)
class Step:
    """A page of the panel. napari.yaml lists the same widgets under the same names.

    Attributes
    ----------
    name : str
        The text of the step's button.
    summary : str
        What the step does, in one line of at most 60 characters.
    widget_path : str
        "module:class" within `napari_aggregen.plugin`. It is imported on first use.
    """

    name: str
    summary: str
    widget_path: str

    def create_widget(self, viewer: Any) -> QWidget:
        """Import the step's widget class, and return an instance for `viewer`."""
        return resolve_name(f"{__package__}.{self.widget_path}")(viewer)


STEPS = (
    Step("Open scan", "Load a scan with its pixel size.", "open_scan.widget:OpenScanWidget"),
    Step(
        "Separate", "Give each stone of a scan or mask a label.", "separate.widget:SeparateWidget"
    ),
    Step(
        "Correct", "Optional: split, merge, delete or add stones.", "correct.widget:CorrectWidget"
    ),
    Step("Measure", "Tabulate, filter and summarise the stones.", "measure.widget:MeasureWidget"),
    Step("Generate", "Edit stones, or sample new ones.", "generate.widget:GenerateWidget"),
    Step("Scale study", "Optional: test the generator at other sizes.", "study.widget:StudyWidget"),
    Step("Train", "Optional: fit the generator to your stones.", "train.widget:TrainWidget"),
    Step("Pack", "Fill a specimen with stones, and export it.", "pack.widget:PackWidget"),
    Step("Compare", "Optional: test the pack against the scan.", "compare.widget:CompareWidget"),
    Step("Mesh", "Optional: mesh a specimen for finite elements.", "mesh.widget:MeshWidget"),
    Step(
        "Simulate",
        "Compute the stiffness or diffusivity of a specimen.",
        "simulate.widget:SimulateWidget",
    ),
    Step("Texture", "Make the specimen look like a scan.", "texture.widget:TextureWidget"),
    Step(
        "Parameter study",
        "Vary shape, packing or materials, over many packs.",
        "parameter_study.widget:ParameterStudyWidget",
    ),
)
