"""Rendering of the HTML templates: the report and the notebook view."""

import math
import re
from base64 import b64encode
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import kdask
from kdask.core import formatting
from kdask.core.options import CRITERIA
from kdask.report import explanation, lineage, tables, text
from kdask.result.profile import build_profile
from kdask.result.record import ResultRecord

# The report includes this many alternatives, as long as it stays under this size.
MAX_ALTERNATIVES, MAX_BYTES = 3, 1_800_000
# The largest clusters get a card, and the next ones a table row.
MAX_CARDS, MAX_LISTED_CLUSTERS = 120, 2_000
MAX_SCORE_ROWS = MAX_CHANGE_ROWS = 200
# Hennig's interpretation of the mean Jaccard similarity, by lower bound.
STABILITY_LABELS = ((0.85, "stable"), (0.75, "fairly stable"), (0.6, "doubtful"), (0.0, "unstable"))
# The directories of an absolute POSIX or Windows path within a sentence.
DIRECTORY_PATTERN = re.compile(r"(?<![\w/:.])(?:~|[A-Za-z]:)?[/\\](?:[^\s/\\]+[/\\])+")


def render_report(rec: ResultRecord, title: str | None = None) -> str:
    """Return the report, which needs no other file, no network and no script."""
    from kdask.report.comparison import compare_candidates
    from kdask.report.heatmap import get_cell_colors
    from kdask.report.plots import render_criterion_plots

    options: dict[str, Any] = asdict(rec.options) | {"columns": rec.columns.selection}
    options["k_values"] = rec.options.k_values and formatting.format_ranges(rec.options.k_values)
    views = {k: _render_candidate(rec, k) for k in {rec.k, text.get_featured_k(rec)}}
    nearest = np.abs(rec.scores.index.to_numpy() - rec.k).argsort()[:MAX_SCORE_ROWS]
    source_name, notes = _remove_directories(rec.run.data, rec.notes)
    candidates = compare_candidates(rec)
    context = {
        "title": title,
        "source_name": source_name,
        "notes": notes,
        "candidates": candidates,
        "has_probability": any(math.isfinite(row.probability) for row in candidates),
        "curves": render_criterion_plots(rec),
        "scores": rec.scores.iloc[sorted(nearest)],
        "cell_colors": get_cell_colors(),
        "options": options,
        "version": kdask.__version__,
    }
    size = len(_render_template("report.html", rec, views=views, **context).encode())
    for k in rec.alternatives[:MAX_ALTERNATIVES]:
        if k not in views and size + len((view := _render_candidate(rec, k)).encode()) <= MAX_BYTES:
            views[k], size = view, size + len(view.encode())
    return _render_template("report.html", rec, views=dict(sorted(views.items())), **context)


def render_notebook_view(rec: ResultRecord) -> str:
    """Return the summary as an HTML fragment. It has no plot, so that it renders quickly."""
    clusters = text.list_featured_clusters(rec)
    origins = [text.describe_origin(rec, cluster.index) for cluster in clusters]
    return _render_template("notebook.html", rec, clusters=clusters, origins=origins)


def _remove_directories(description: str, notes: list[str]) -> tuple[str, list[str]]:
    """Return the input's `description` and `notes` with each path reduced to its last component."""
    name = re.split(r"[/\\]", description.rstrip("/\\"))[-1]
    notes = [note.replace(description, name) for note in notes]
    return name, [DIRECTORY_PATTERN.sub("", note) for note in notes]


def _render_candidate(rec: ResultRecord, k: int) -> Markup:
    """Return the part of the report that depends on `k`."""
    from kdask.report.cards import build_cards
    from kdask.report.heatmap import build_heat_map
    from kdask.report.plots import render_cluster_plots

    profile = build_profile(rec, k)
    clusters, by_share = tables.list_clusters(profile), np.argsort(-profile.shares, kind="stable")
    html = _render_template(
        "clusters.html",
        rec,
        k=k,
        comparison="" if k == rec.k else " ".join(explanation.compare_candidate(rec, k)),
        basis=tables.describe_basis(rec, profile),
        missing_examples=tables.describe_missing_examples(rec),
        is_described=bool(profile.interpretable_columns or profile.keywords or profile.names),
        is_weighted=rec.clusters[k].weights is not None,
        clusters=clusters,
        hierarchy=lineage.build_hierarchy(rec, clusters),
        changed=[clusters[index] for index in lineage.rank_changes(rec)[:MAX_CHANGE_ROWS]],
        cards=build_cards(rec, profile, sorted(by_share[:MAX_CARDS].tolist())),
        listed=[clusters[index] for index in sorted(by_share[MAX_CARDS:MAX_LISTED_CLUSTERS])],
        heat=build_heat_map(profile),
        plots=render_cluster_plots(replace(rec, k=k), profile),
    )
    return Markup(html)


def _interpret_stability(value: float) -> str:
    """Return the label of a stability `value`, as it is displayed with two decimals."""
    return next(label for bound, label in STABILITY_LABELS if round(value, 2) >= bound)


def _render_template(template: str, rec: ResultRecord, **context: Any) -> str:
    """Render the file `template` with `context` and the values that all templates share."""
    shared = {
        "rec": rec,
        "headline": text.format_headline(rec),
        "confidence": text.format_confidence(rec),
        "featured_k": text.get_featured_k(rec),
        "best_partition": text.describe_best_partition(rec),
        "criteria": [
            (name, CRITERIA[name].title, CRITERIA[name].description, pick)
            for name, pick in rec.picks.items()
        ],
        "preprocessing": rec.preparation.format_lines(),
        "recommended_k": (rec.recommended or rec).k,
    }
    return _get_environment().get_template(template).render(shared | context)


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, which escapes HTML and control characters in all values."""
    environment = Environment(
        loader=PackageLoader("kdask.report"),
        autoescape=True,
        finalize=lambda value: (
            value if isinstance(value, Markup) else formatting.escape_unprintable(value)
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["finite"] = math.isfinite
    environment.filters |= {
        "base64": lambda data: Markup(b64encode(data).decode()),
        "format_count": formatting.format_count,
        "format_list": formatting.format_list,
        "format_number": formatting.format_number,
        "format_percent": formatting.format_percent,
        "format_ranges": formatting.format_ranges,
        "format_score": text.format_score,
        "interpret_stability": _interpret_stability,
        "truncate_text": formatting.truncate_text,
    }
    return environment
