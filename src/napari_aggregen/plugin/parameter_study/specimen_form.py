"""The specimen of a study: the inputs of Pack."""

from typing import Any

from napari_aggregen.plugin.pack.form import PackForm
from napari_aggregen.plugin.state.session import Session


class StudyPackForm(PackForm):
    """The study supplies the seeds."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.seed.enabled = False

    @property
    def ndim(self) -> int:
        """The number of dimensions of the specimen."""
        return self._ndim

    def describe_specimen(self) -> str:
        """Return text such as "3D box of 50 × 50 × 50 mm, 40 % stones (preset: crushed)"."""
        lengths = " × ".join(box.text() for box in self.sides if not box.isHidden())
        return (
            f"{self.specimen.value} of {lengths} mm with {self.grading.fraction.text()} % "
            f"aggregate ({self.stones.currentText()})"
        )

    def get_fuller_parameters(self) -> dict[str, Any] | None:
        """Return the TOML table of the grading if it is Fuller's curve, and otherwise None."""
        fields = self.grading
        if fields.kind.value != "fuller" or (self.ndim == 2 and fields.section.value):
            return None
        boxes = {
            "smallest": fields.min_size,
            "largest": fields.max_size,
            "exponent": fields.exponent,
        }
        return {name: box.get_required_value() for name, box in boxes.items()}
