"""How a result derives from another: the hierarchy of a split, and the changes of an update."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kdask.report.tables import ClusterRow, list_clusters
from kdask.result.profile import build_profile
from kdask.result.record import ResultRecord

# Each level of the tree lists about this many clusters at most, which bounds the report's size.
MAX_LEVEL_NODES = 2_000
STATUS_ORDER = ("new", "gone", "moved", "kept")


@dataclass(frozen=True)
class TreeNode:
    """A cluster and its subclusters at the next level."""

    cluster: ClusterRow
    children: list[TreeNode]  # the largest ones
    child_count: int  # 0 at the finest level


def build_hierarchy(rec: ResultRecord, clusters: list[ClusterRow]) -> list[TreeNode]:
    """Return the top-level nodes above the `clusters` of `rec.k`, or none for a flat result."""
    if rec.parent is None:
        return []
    nodes = [TreeNode(cluster, [], 0) for cluster in clusters]
    while rec.parent is not None and rec.parents is not None:
        children = defaultdict(list)
        for index in np.argsort(-rec.clusters[rec.k].shares, kind="stable"):
            children[rec.parents[index]].append(nodes[index])
        rec = rec.parent
        max_children = max(1, MAX_LEVEL_NODES // rec.k)
        nodes = [
            TreeNode(cluster, children[index][:max_children], len(children[index]))
            for index, cluster in enumerate(list_clusters(build_profile(rec, rec.k)))
        ]
    return nodes[:MAX_LEVEL_NODES]


def rank_changes(rec: ResultRecord) -> list[int]:
    """Return the clusters of an updated result in STATUS_ORDER, and then by change of share."""
    if (changes := rec.cluster_changes) is None:
        return []
    differences = np.abs(rec.clusters[rec.k].shares - changes.earlier_shares)
    ranks = np.array([STATUS_ORDER.index(status) for status in changes.statuses])
    order: list[int] = np.lexsort((-differences, ranks)).tolist()
    return order
