"""The sentences that sum up an update."""

from kdask.core.formatting import format_count, format_percent, format_ranges
from kdask.core.types import Floats
from kdask.result.parts import ClusterChanges

STATUS_LABELS = {"moved": "Moved", "gone": "Gone", "new": "New"}


def describe_changes(changes: ClusterChanges, shares: Floats) -> str:
    """Return the reason of an updated result with these `changes` and (k,) current `shares`."""
    statuses = changes.statuses
    earlier_count = format_count(len(statuses) - statuses.count("new"), "cluster")
    sentences = [f"Updated from an earlier result with {earlier_count}."]
    for status, label in STATUS_LABELS.items():
        if clusters := [index for index, item in enumerate(statuses) if item == status]:
            noun = "cluster" if len(clusters) == 1 else "clusters"
            share = (changes.earlier_shares if status == "gone" else shares)[clusters].sum()
            data = "earlier data" if status == "gone" else "data"
            sentences.append(
                f"{label}: {noun} {format_ranges(clusters)}, "
                f"with {format_percent(float(share))} of the {data}."
            )
    if len(sentences) == 1:
        sentences.append("No cluster has moved, appeared or gone.")
    return " ".join(sentences)
