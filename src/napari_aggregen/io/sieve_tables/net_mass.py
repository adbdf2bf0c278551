"""The retained masses of a sheet that lists only gross and tare masses."""

from dataclasses import replace

from napari_aggregen.io.sieve_tables.columns import Column, Table
from napari_aggregen.io.sieve_tables.vocabulary import PLACEHOLDER, VALUE, Heading


def subtract_tare(table: Table, gross: Column, tare: Column) -> Column:
    """Return the column of `gross` minus `tare`."""
    if ("kg" in gross.label.lower()) != ("kg" in tare.label.lower()):
        raise ValueError(f"{gross.label!r} and {tare.label!r} differ in unit. Use one unit.")

    def parse_mass(column: Column, index: int) -> float:
        if not (match := VALUE.fullmatch(column.cells[index])):
            raise column.build_cell_error(index, "a mass")
        return column.parse_number(index, match[1], "kg" not in column.label.lower())

    def format_net_mass(index: int) -> str:
        cell = gross.cells[index]
        if table.row_kinds[index] == "total":
            return ""  # It may or may not include the tare.
        if not cell or PLACEHOLDER.fullmatch(cell) or table.row_kinds[index] == "unknown":
            return cell
        return f"{parse_mass(gross, index) - parse_mass(tare, index):.6f}"

    keywords = {"mass", "retained", *(gross.heading.keywords & {"cumulative", "individual"})}
    return replace(
        gross,
        label=f"{gross.label} - {tare.label}",
        heading=Heading(frozenset(keywords), None),
        cells=list(map(format_net_mass, range(len(gross.cells)))),
    )
