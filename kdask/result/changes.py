"""How the clusters of an updated result differ from those of the earlier result."""

import pandas as pd

from kdask.result.record import ResultRecord


def build_change_table(rec: ResultRecord) -> pd.DataFrame | None:
    """Return the frame of `Recommendation.changes`, or None unless `rec` is from an update."""
    if (changes := rec.cluster_changes) is None:
        return None
    columns = {
        "status": changes.statuses,
        "share_before": changes.earlier_shares,
        "share_after": rec.clusters[rec.k].shares,
        "shift": changes.shifts,
    }
    return pd.DataFrame(columns, pd.RangeIndex(rec.k, name="cluster"))
