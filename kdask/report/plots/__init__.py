"""The plots of a recommendation."""

from kdask.report.plots.figure import draw_overview, render_cluster_plots, render_criterion_plots

__all__ = ["draw_overview", "render_cluster_plots", "render_criterion_plots"]
