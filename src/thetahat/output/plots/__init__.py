"""Matplotlib figures. Each plot is first described as a `Sheet` of panels, which `draw` or a report lays out."""

from thetahat.output.plots.canvas import draw, save_figure
from thetahat.output.plots.comparison import comparison_sheet, ranking_sheet
from thetahat.output.plots.kinds import KINDS, sheet_of, taken_by
from thetahat.output.plots.subject import Subject

__all__ = ["KINDS", "Subject", "comparison_sheet", "draw", "ranking_sheet", "save_figure", "sheet_of", "taken_by"]
