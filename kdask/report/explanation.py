"""The explanation of the recommended k, and of how another candidate differs from it."""

import numpy as np

from kdask.core.formatting import MAX_LISTED_ITEMS, format_count, format_list, format_percent
from kdask.core.options import CRITERIA
from kdask.result.aggregation import estimate_overlap
from kdask.result.grouping import find_row_maxima
from kdask.result.record import ResultRecord

# Two partitions are nested unless a coarse cluster differs from its children by this fraction.
NESTING_TOLERANCE = 0.1


def explain_k(rec: ResultRecord) -> list[str]:
    """Return paragraphs on `rec.k`: the reason, the criteria's picks and the alternatives."""
    other_picks = sorted({pick for pick in rec.picks.values() if pick} - {rec.k})
    sentences = [_describe_picks(rec, k) for k in (rec.k, *other_picks)]
    if undecided := [CRITERIA[name].title for name, pick in rec.picks.items() if pick is None]:
        sentences.append(f"No pick from {format_list(undecided)}.")
    return [
        rec.reason
        if rec.recommended
        else f"k = {rec.k}, with {rec.confidence} confidence. {rec.reason}",
        " ".join(sentences),
        *(f"Alternative: {' '.join(_describe_changes(rec, k))}" for k in rec.alternatives),
    ]


def explain_choice(original: ResultRecord, k: int) -> str:
    """Return the `reason` of a result for which the user chose `k` instead of `original.k`."""
    return (
        f"k = {k} was chosen over the recommended k = {original.k}. It explains "
        f"{format_percent(original.explained(k))} of the variance, against "
        f"{format_percent(original.explained())}."
    )


def compare_candidate(rec: ResultRecord, k: int) -> list[str]:
    """Return paragraphs that compare candidate `k` with `rec.k`."""
    baseline = f", against {format_percent(rec.explained())} at k = {rec.k}" if rec.k > 1 else ""
    sentences = [f"It explains {format_percent(rec.explained(k))} of the variance{baseline}."]
    mode_count = rec.scores["separation"][k] if "separation" in rec.scores else np.nan
    if k > 1 and mode_count == k:
        sentences.append("A density valley separates each pair of neighboring clusters.")
    elif k > 1 and np.isfinite(mode_count):
        sentences.append(
            f"Its {k} clusters form only {format_count(int(mode_count), 'separate group')}."
        )
    sentences.append(_describe_picks(rec, k))
    return [" ".join(_describe_changes(rec, k)), " ".join(sentences)]


def _describe_changes(rec: ResultRecord, k: int) -> list[str]:
    """Return sentences that name the clusters of `rec.k` that candidate `k` splits or merges."""
    if k == 1:
        return [f"k = 1 merges all {rec.k} clusters into one."]
    if rec.k == 1:
        row_counts = [f"{size:,}" for size in np.sort(rec.sizes(k))[::-1]]
        is_short = k <= MAX_LISTED_ITEMS
        parts = format_list(row_counts) if is_short else f"{row_counts[-1]} to {row_counts[0]}"
        return [f"k = {k} splits the one cluster into {k} parts, of {parts} rows."]

    fine_k, coarse_k = max(k, rec.k), min(k, rec.k)
    parents, overlaps = find_row_maxima(estimate_overlap(rec, fine_k, coarse_k), fine_k)
    sizes = rec.sizes()
    clauses = []
    for parent in np.flatnonzero(np.bincount(parents) > 1):
        members = np.flatnonzero(parents == parent)
        clauses.append(
            f"cluster {parent} ({format_count(sizes[parent], 'row')}) into {len(members)}"
            if k > rec.k
            else f"clusters {format_list(members)} "
            f"({format_count(int(sizes[members].sum()), 'row')} together)"
        )
    child_counts = np.bincount(parents)[np.bincount(parents) > 1]
    if k > rec.k and len(child_counts) > MAX_LISTED_ITEMS:
        clauses = [f"{len(child_counts)} clusters, such as {clauses[0]}"]
    elif k < rec.k and len(child_counts) > 1 and child_counts.sum() > 2 * MAX_LISTED_ITEMS:
        clauses = [f"{child_counts.sum()} clusters into {len(child_counts)}, such as {clauses[0]}"]
    sentences = [f"k = {k} {'splits' if k > rec.k else 'merges'} {'; '.join(clauses)}."]

    merged_sizes = np.bincount(parents, weights=rec.sizes(fine_k), minlength=coarse_k)
    sizes_differ = (
        np.abs(merged_sizes - rec.sizes(coarse_k)) > NESTING_TOLERANCE * rec.sizes(coarse_k)
    ).any()
    if sizes_differ or overlaps.sum() < (1 - NESTING_TOLERANCE) * sizes.sum():
        sentences.append(
            "Some rows also move between other clusters, so the two partitions do not nest."
        )
    return sentences


def _describe_picks(rec: ResultRecord, k: int) -> str:
    """Return a sentence that lists the criteria that select `k`."""
    titles = [CRITERIA[name].title for name, pick in rec.picks.items() if pick == k]
    if not titles:
        return f"No criterion picks {k} by itself."
    return f"{format_list(titles)} {'picks' if len(titles) == 1 else 'pick'} {k}."
