"""The summary that `print(rec)` shows."""

import math
import textwrap

from kdask.core.formatting import (
    MAX_LISTED_ITEMS,
    escape_unprintable,
    format_count,
    format_list,
    format_percent,
    format_ranges,
)
from kdask.core.options import CRITERIA
from kdask.report.lineage import rank_changes
from kdask.report.tables import ClusterRow, list_clusters
from kdask.result.profile import build_profile
from kdask.result.record import ResultRecord

# Fits a standard terminal.
WIDTH = 79


def format_headline(rec: ResultRecord) -> str:
    """Return the number of clusters as a title."""
    if rec.k > 1:
        return f"{rec.k:,} clusters"
    return "One cluster" if rec.recommended else "No separate clusters"


def format_confidence(rec: ResultRecord) -> str:
    """Return the confidence, or the recommended k if the user chose another."""
    return (
        f"chosen; {rec.recommended.k} recommended"
        if rec.recommended
        else f"{rec.confidence} confidence"
    )


def get_featured_k(rec: ResultRecord) -> int:
    """Return the k whose clusters are shown first: the best partition if 1 is recommended."""
    return rec.alternatives[0] if rec.k == 1 and rec.alternatives and not rec.recommended else rec.k


def describe_best_partition(rec: ResultRecord) -> str:
    """Return sentences on the best partition if 1 is recommended, and otherwise ""."""
    if (k := get_featured_k(rec)) == rec.k:
        return ""
    return (
        f"If you need segments, the best partition is k = {k}, which explains "
        f"{format_percent(rec.explained(k))} of the variance. Select it with rec.choose({k}), or "
        f"with --k {k} on the command line."
    )


def list_featured_clusters(rec: ResultRecord) -> list[ClusterRow]:
    """Return the clusters that a summary lists: all of a few, else the changed or named ones."""
    k = get_featured_k(rec)
    indices = rank_changes(rec) or sorted(rec.clusters[k].names)
    if 1 < k <= MAX_LISTED_ITEMS:
        indices = list(range(k))
    if not indices:
        return []
    clusters = list_clusters(build_profile(rec, k))
    return [clusters[index] for index in indices[:MAX_LISTED_ITEMS]]


def describe_origin(rec: ResultRecord, cluster: int) -> str:
    """Return a suffix for the name of `cluster`: its parent, or its change in an update, or ""."""
    if (changes := rec.cluster_changes) is not None:
        status, share = changes.statuses[cluster], format_percent(changes.earlier_shares[cluster])
        return " (new)" if status == "new" else f" ({status}; was {share})"
    return "" if rec.parents is None else f" (in {rec.parents[cluster]})"


def format_score(value: float) -> str:
    """Format a stability or a probability with two decimals, or NaN as a dash."""
    return "-" if math.isnan(value) else f"{value:.2f}"


def format_summary(rec: ResultRecord) -> str:
    """Return k, its reason, the clusters, the run, each criterion's pick and the notes."""
    facts = [("Alternatives", format_list(rec.alternatives) or "none")]
    if rec.k > MAX_LISTED_ITEMS:
        shares, sizes = rec.clusters[rec.k].shares, rec.sizes()
        largest, smallest = (
            f"{format_count(sizes[index], 'row')} ({format_percent(shares[index])})"
            for index in (shares.argmax(), shares.argmin())
        )
        facts.append(("Cluster sizes", f"from {largest} down to {smallest}"))
    if rec.k > 1:
        facts.append(("Explains", f"{format_percent(rec.explained())} of variance"))
    if rec.k > 1 and rec.separated is not None:
        facts.append(("Separated", "yes" if rec.separated else "no: some clusters overlap"))
    facts += [
        ("Candidates", format_ranges(rec.clusters)),
        ("Data", f"{format_count(rec.n_rows, 'row')}, {format_count(rec.n_columns, 'column')}"),
    ]
    meaning = ": no separate clusters" if rec.k == 1 and not rec.recommended else ""
    criteria = [
        f"{CRITERIA[name].title:<20}{pick or '-':>6}   {CRITERIA[name].description}"
        for name, pick in rec.picks.items()
    ]
    sections = [
        [f"k = {rec.k}{meaning} ({format_confidence(rec)})"],
        [wrap_text(rec.reason)],
        [wrap_text(describe_best_partition(rec))],
        _format_cluster_table(rec),
        [wrap_text(value, f"{label:<15}") for label, value in facts],
        [wrap_text(line) for line in rec.preparation.format_lines()],
        criteria and [f"{'Criterion':<20}{'Picks':>6}   What it measures", *criteria],
        [wrap_text(note, "Note: ") for note in rec.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if any(lines))


def _format_cluster_table(rec: ResultRecord) -> list[str]:
    """Return the lines of the table of the featured clusters, or none if there are none."""
    clusters = list_featured_clusters(rec)
    lines = [f"{'Cluster':<8}{'Share':>7}{'Stability':>11}   Name"]
    for cluster in clusters:
        share, stability = format_percent(cluster.share), format_score(cluster.stability)
        name = cluster.name + describe_origin(rec, cluster.index)
        lines.append(wrap_text(name, f"{cluster.index:<8}{share:>7}{stability:>11}   "))
    if omitted_count := get_featured_k(rec) - len(clusters):
        lines.append(f"and {omitted_count:,} more")
    return lines if clusters else []


def wrap_text(text: str, label: str = "") -> str:
    """Escape control characters in `text`, and wrap it with a hanging indent after `label`."""
    return textwrap.fill(
        escape_unprintable(text),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
