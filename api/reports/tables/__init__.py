"""Algorithm by held-out domain, as the studies print it."""

from shiftproof.api.reports.tables.building import build_tables
from shiftproof.api.reports.tables.shapes import Table
from shiftproof.api.reports.tables.sheets import LEGEND, Sheet, sheet

__all__ = ["LEGEND", "Sheet", "Table", "build_tables", "sheet"]
