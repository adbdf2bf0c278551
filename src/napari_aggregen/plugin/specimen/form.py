"""The inputs that select a specimen."""

from typing import Any

from magicgui.widgets import CheckBox, Label
from napari.layers import Labels
from qtpy.QtCore import Signal

from napari_aggregen.plugin.controls.forms import (
    Form,
    create_combo_box,
    create_row,
)
from napari_aggregen.plugin.controls.layer_choice import (
    LayerChoice,
    is_mask,
    list_input_layers,
    list_user_images,
)
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.number_box import create_number_box
from napari_aggregen.plugin.specimen.cache import LoadedSpecimen
from napari_aggregen.plugin.specimen.source import SpecimenSource
from napari_aggregen.plugin.state.mesostructure_layers import is_structure_layer
from napari_aggregen.plugin.state.slicing import Extent, has_multiple_slices

_NO_LAYER_MESSAGE = (
    "There is no specimen yet. Make one with Pack, find the stones of a scan with Separate, or try "
    "File > Open Sample > Aggregen."
)
_EXTENTS = {"3D volume": "volume", "displayed slice": "slice"}
_KINDS = {"automatic": "auto", "labels": "labels", "mask": "mask", "phases": "phases"}
_OUTLINES = {"automatic": "auto", "the whole image": "full", "the stones' convex hull": "hull"}


class SpecimenForm(Form):
    """The arguments of `Mesostructure.from_labels`. A mesostructure's layer needs only the ITZ."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._known_layers: list[Any] = []
        self._default_layer: Any = None
        self.layer = LayerChoice(
            "Either layer of a pack, with any painting, or labels, a mask or a phase map."
        )
        self.extent = create_combo_box(_EXTENTS, "All slices as a volume, or one as a 2D specimen.")
        self.outline = LayerChoice(
            "Which pixels are specimen, and not the air around it. 'automatic' fits an outline "
            "if the stones leave a wide margin. A layer is a mask that is non-zero inside.",
            _OUTLINES,
        )
        self.preview = CheckBox(text="show", tooltip="Tints the pixels that count as specimen.")
        self.kind = create_combo_box(
            _KINDS,
            "What the layer holds, if the detection is wrong. Phases are 0 mortar, 1 aggregate, "
            "2 ITZ, 3 pore, 4 outside and 5 steel.",
        )
        self.itz = create_number_box(
            "The thickness of an interfacial transition zone around each stone; about 0.05 mm in "
            "real concrete. It may be thinner than a pixel. Empty keeps the layer's own ITZ.",
            empty="as in the layer",
        )
        self._itz_unit, self.description = Label(), MessageLabel()
        self._outline_row = create_row(self.outline, self.preview, stretch=(1, 0))
        self.set_fields(
            {
                "Layer": create_row(self.layer, self.extent, stretch=(3, 2)),
                "Read as": self.kind,
                "Specimen": self._outline_row,
                "ITZ": create_row(self.itz, self._itz_unit, stretch=(1, 0)),
            },
            self.description,
        )
        for choice in (self.layer, self.outline):
            choice.currentIndexChanged.connect(self.changed)
        for control in (self.extent, self.kind, self.preview):
            control.changed.connect(self._emit_changed)
        self.itz.entered.connect(self.changed)

    @property
    def shows_preview(self) -> bool:
        """Whether the specimen is to be tinted. A mesostructure has its phases layer instead."""
        return self.preview.value and not is_structure_layer(self.layer.value)

    def refresh(self) -> None:
        """List the viewer's layers. A new Labels layer, such as a pack, becomes the selection."""
        labels = list_input_layers(self._viewer, Labels)
        layers = [*labels, *list_user_images(self._viewer)]
        # Generate's layers are mostly galleries, which are no specimens.
        specimens = [layer for layer in labels if "shapes" not in layer.metadata]
        new_layers = [layer for layer in specimens if layer not in self._known_layers]
        if new_layers:
            # While a mask of the specimen is being added, the user's own selection stays.
            self.layer.is_user_selected &= not is_structure_layer(new_layers[0])
            self._default_layer = new_layers[0]
        elif self._default_layer not in layers:
            self._default_layer = next(iter(specimens), None) or next(filter(is_mask, layers), None)
        self._known_layers = labels
        self.layer.set_layers(layers, self._default_layer)
        layer = self.layer.value
        self.outline.set_layers([other for other in layers if other is not layer], "auto")
        is_plain = layer is not None and not is_structure_layer(layer)
        self.extent.visible = is_plain and has_multiple_slices(layer)
        self.kind.visible = self._outline_row.visible = is_plain

    def build_source(self) -> SpecimenSource:
        """Return the selected source, or raise a ValueError that says what is missing."""
        if (layer := self.layer.value) is None:
            raise ValueError(_NO_LAYER_MESSAGE)
        options: dict[str, Any] = {"itz": self.itz.value} if self.itz.value else {}
        if is_structure_layer(layer):
            return SpecimenSource.from_structure_layer(self._viewer, layer, **options)
        extent: Extent = self.extent.value if has_multiple_slices(layer) else "slice"
        return SpecimenSource.from_label_layer(
            self._viewer, layer, extent, self.outline.value, kind=self.kind.value, **options
        )

    def show_specimen(self, specimen: LoadedSpecimen) -> None:
        """Describe the specimen's size, pixel size and ITZ."""
        structure, unit = specimen.structure, specimen.structure.unit
        size = " × ".join(f"{length:.4g}" for length in structure.size[::-1])
        text = f"{len(structure.sources):,} stones in {size} {unit}"
        if structure.grid.is_calibrated:
            sizes = (
                structure.spacing[::-1]
                if len(set(structure.spacing)) > 1
                else structure.spacing[:1]
            )
            text += f", at {' × '.join(f'{size:.3g}' for size in sizes)} {unit} per pixel."
        else:
            text += ". For lengths, type a pixel size in Measure."
        if specimen.image_fraction < 1:
            text += f" The specimen fills {specimen.image_fraction:.0%} of the image."
        else:
            text += " The whole image counts as specimen."
        if thickness := structure.interface_thickness:
            text += f" The ITZ of {thickness:g} {unit} is thinner than a pixel."
        self._itz_unit.value = unit
        self.description.set_message(text)

    def _emit_changed(self) -> None:
        self.changed.emit()
