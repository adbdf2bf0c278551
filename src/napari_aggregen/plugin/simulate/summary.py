"""The results of the three simulations in one form, as text and as a table."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from napari_aggregen.mesostructure.materials import DIFFUSIVITIES, MATERIALS
from napari_aggregen.plugin.simulate.tasks import SimulationRun
from napari_aggregen.plugin.state.materials import PHASE_LABELS

_ELASTIC_BOUNDARIES = {
    "periodic": "Periodic: opposite faces are joined, as if the specimen repeated without end.",
    "mixed": "Mixed uniform: the faces of the box stay flat, and slide without friction.",
    "embedded": "Embedded: the specimen is loaded through a uniform medium of about its own "
    "stiffness. The air around it does not count as material.",
}
_DIFFUSION_BOUNDARIES = _ELASTIC_BOUNDARIES | {
    "mixed": "Fixed concentrations at two opposite faces, with sealed sides, for each axis.",
    "embedded": "Between flat ends, fixed concentrations with sealed sides. Along other axes, the "
    "specimen lies in a uniform medium of about its own diffusivity. The air around it does not "
    "count as material.",
}
_PLANE_NOTES = {
    "stress": "Plane stress: a thin plate.",
    "strain": "Plane strain: a long prism.",
}


@dataclass(frozen=True)
class ResultSummary:
    """What the widget shows of a run. Values are in the unit of the materials."""

    quantity: str
    value: float
    bounds_name: str
    bounds: tuple[float, float]
    fractions: dict[str, float]
    boundary: str
    """The boundary conditions, in sentences."""
    other_values: dict[str, float] = field(default_factory=dict)
    """Dimensionless results, by name."""
    directional_values: dict[str, float] = field(default_factory=dict)
    tensor: pd.DataFrame | None = None
    unit: str = ""
    """Empty if the user has typed the mortar's value, whose unit is unknown."""

    @classmethod
    def from_run(cls, run: SimulationRun) -> "ResultSummary":
        """Return the summary of a run of any of the three simulations."""
        result, ndim = run.result, run.specimen.structure.phases.ndim
        plane_note = _PLANE_NOTES.get(run.request.options.get("plane", ""), "")
        if run.request.function_name == "stiffness":
            boundary = (
                f"Stretched along {run.test_axis} between two frictionless platens, with free "
                f"sides. {plane_note}"
            ).strip()
            if run.specimen.structure.interface_thickness:
                boundary += " The thin ITZ is solved, but listed above as mortar."
            return cls(
                f"Young's modulus along {run.test_axis}",
                result.modulus,
                "Reuss and Voigt bounds",
                (result.reuss, result.voigt),
                run.specimen.fractions,
                boundary,
                unit=_get_unit(run),
            )
        common: dict[str, Any] = {"bounds": result.bounds, "fractions": result.fractions}
        common |= {"bounds_name": "Hashin-Shtrikman bounds", "unit": _get_unit(run)}
        if run.request.function_name == "homogenize_diffusion":
            axes = list("xyz"[:ndim])
            return cls(
                "Diffusivity",
                result.diffusivity,
                boundary=_DIFFUSION_BOUNDARIES[result.boundary],
                other_values={"Tortuosity": result.tortuosity},
                directional_values=dict(zip(axes, np.diag(result.tensor).tolist(), strict=True)),
                tensor=pd.DataFrame(result.tensor, axes, axes),
                **common,
            )
        components = get_voigt_components(ndim)
        return cls(
            "Young's modulus",
            result.youngs_modulus,
            boundary=f"{_ELASTIC_BOUNDARIES[result.boundary]} {plane_note}".strip(),
            other_values={"Poisson's ratio": result.poisson_ratio},
            directional_values=result.directional_moduli,
            tensor=pd.DataFrame(result.tensor, components, components),
            **common,
        )

    @property
    def headline(self) -> str:
        """The main result."""
        return f"{self.quantity}: {format_value(self.value)} {self.unit}".rstrip()

    def describe_bounds(self) -> str:
        """Return the unit, the bounds and the other results, in sentences."""
        lower, upper = map(format_value, self.bounds)
        others = "".join(f" {name}: {value:.3f}." for name, value in self.other_values.items())
        unit_note = "" if self.unit else "In the materials' unit. "
        return f"{unit_note}{self.bounds_name}: {lower} to {upper}.{others}"

    def describe_specimen(self) -> str:
        """Return the phase fractions and the boundary conditions, in sentences."""
        fractions = (f"{PHASE_LABELS[name]} {value:.1%}" for name, value in self.fractions.items())
        return f"Phases: {', '.join(fractions)}.\nBoundary conditions. {self.boundary}"


def _get_unit(run: SimulationRun) -> str:
    mortar = run.request.options["materials"].get("mortar", MATERIALS["mortar"])
    if run.request.function_name == "homogenize_diffusion":
        return "× the mortar's" * (mortar == DIFFUSIVITIES["mortar"])
    return "MPa" * (mortar[0] == MATERIALS["mortar"][0])


def build_summary_table(run: SimulationRun) -> pd.DataFrame:
    """Return all numbers of a run in the columns quantity and value, and its texts in note."""
    summary = ResultSummary.from_run(run)
    values = {summary.quantity: summary.value}
    values |= {f"{summary.quantity} along {k}": v for k, v in summary.directional_values.items()}
    values |= {"Lower bound": summary.bounds[0], "Upper bound": summary.bounds[1]}
    values |= summary.other_values
    if summary.tensor is not None:
        names = (f"Tensor {row} {column}" for row, column in product(summary.tensor, repeat=2))
        values |= zip(names, summary.tensor.to_numpy().flat, strict=True)
    values |= {f"Fraction of {name}": value for name, value in summary.fractions.items()}
    notes = {
        "Lower bound": summary.bounds_name,
        "Upper bound": summary.bounds_name,
        "Boundary conditions": summary.boundary,
        "Console code": f"structure = {run.request.source.call}; {run.request.build_call()}",
    }
    rows = [(name, values.get(name, np.nan), notes.get(name, "")) for name in values | notes]
    return pd.DataFrame(rows, columns=["quantity", "value", "note"])


def get_voigt_components(ndim: int) -> list[str]:
    """Return the components of stress and strain, in the order of `Elasticity.tensor`."""
    return ["xx", "yy", "xy"] if ndim == 2 else ["xx", "yy", "zz", "yz", "xz", "xy"]


def format_value(value: float) -> str:
    """Return a value with at least four significant digits.

    >>> [format_value(value) for value in (34210.4, 34.2104, 6.1234e-13)]
    ['34,210', '34.21', '6.123e-13']
    """
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"
