"""The Parameter study widget's grid, seeds, properties and paths."""

from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit, SpinBox

from napari_aggregen.parameter_study.definition import DEFAULT_SEED_COUNT
from napari_aggregen.plugin.controls.forms import Form, create_combo_box, create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.parameter_study.varied_row import VariedRow


class GridForm(Form):
    """What the TOML file has besides the specimen and the materials, or the file itself."""

    def __init__(self) -> None:
        super().__init__()
        self.from_file = create_combo_box(
            {"as set here": False, "from a TOML file": True},
            "The settings here are written to study.toml in the results' folder.",
        )
        self.file = _create_path_box(FileDialogMode.EXISTING_FILE, "The study's TOML file.")
        self.file.filter = "*.toml"
        self.rows = [VariedRow(name) for name in ("elongation", "", "")]
        self.seeds = SpinBox(
            value=DEFAULT_SEED_COUNT,
            min=1,
            max=10_000,
            step=1,
            tooltip="Random packs for each combination of values. Their scatter gives the "
            "confidence intervals.",
        )
        self.properties = {
            name: CheckBox(value=True, text=name, tooltip=f"Computes each pack's {name}.")
            for name in ("stiffness", "diffusivity")
        }
        self.directory = _create_path_box(
            FileDialogMode.EXISTING_DIRECTORY,
            "Each run is stored here as it finishes, so a stopped study resumes.",
        )
        self.run_count = MessageLabel()
        self._fields = {
            **{
                label: row.field
                for label, row in zip(("Vary", "and", "and "), self.rows, strict=True)
            },
            "Seeds": create_row(self.seeds, self.run_count),
            "Compute": create_row(*self.properties.values()),
        }
        self.set_fields(
            {
                "Study": self.from_file,
                "File": self.file,
                **self._fields,
                "Results in": self.directory,
            }
        )
        for control in (self.from_file, self.seeds, *(row.parameter for row in self.rows)):
            control.changed.connect(self._update_rows)
        for row in self.rows:
            row.values.textChanged.connect(self._update_rows)
        self._update_rows()

    def get_directory(self) -> Path | None:
        """Return the output directory, unless its box is empty."""
        text = self.directory.line_edit.value.strip()
        return Path(text).expanduser() if text else None

    def get_file(self) -> Path:
        """Return the chosen TOML file, or raise a ValueError."""
        if not (text := self.file.line_edit.value.strip()):
            raise ValueError("File is empty. Choose the study's TOML file.")
        return Path(text).expanduser()

    def get_contents(self) -> dict[str, Any]:
        """Return the TOML items `seeds`, `properties` and `vary`, or raise a ValueError."""
        rows = [row for row in self.rows if row.parameter.value]
        varied = {row.parameter.value: row.parse_values() for row in rows}
        if len(varied) < len(rows):
            raise ValueError("Two rows vary the same parameter. Put all its values in one.")
        properties = [name for name, box in self.properties.items() if box.value]
        return {"seeds": self.seeds.value, "properties": properties, "vary": varied}

    def _update_rows(self) -> None:
        self.file.visible = self.from_file.value
        for field in self._fields.values():
            field.visible = not self.from_file.value
        count = self.seeds.value
        try:
            for values in self.get_contents()["vary"].values():
                count *= len(values)
        except ValueError:  # the user is still typing
            count = 0
        self.run_count.set_message(f"makes {count:,} runs" if count > 1 else " ")


def _create_path_box(mode: FileDialogMode, tooltip: str) -> FileEdit:
    box = FileEdit(mode=mode)
    box.line_edit.value, box.line_edit.tooltip = "", tooltip
    box.choose_btn.text, box.choose_btn.tooltip = "…", "Opens a dialog."
    return box
