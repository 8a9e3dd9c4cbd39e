"""The aggregates from which profiles, plots and reports are made. None holds a row's values."""

from dataclasses import dataclass, field
from typing import Literal

from kdask.core.types import Floats, Ints
from kdask.result.column_summary import ColumnSummary
from kdask.result.distances import DistanceSummary
from kdask.result.projection import Projection2D
from kdask.result.raster import RasterMap
from kdask.result.words import Keywords

# The features of a series have an order, and those of an embedding have no individual meaning.
type FeatureKind = Literal["columns", "series", "embedding", "sparse"]
# Row indices that are stored for each cluster.
STORED_EXAMPLE_COUNT = 5


@dataclass(frozen=True, eq=False)
class CandidateSummary:
    """The column statistics, keywords and example rows of one candidate."""

    columns: tuple[ColumnSummary, ...]
    keywords: dict[str, Keywords]  # by text column
    example_labels: Ints  # ascending
    example_rows: Ints  # indices in the input; in each cluster, the most central first


@dataclass(frozen=True, eq=False)
class JointContingency:
    """A sparse contingency table with one dimension per candidate."""

    labels: dict[int, Ints]  # (cell count,) for each candidate
    weights: Floats  # (cell count,) fractions of the total weight


@dataclass(eq=False)
class Aggregates:
    """The aggregates of all candidates.

    A loaded result has all of them. Otherwise `kdask.result.aggregation` computes each from the
    stored sample on first use, and caches it here.
    """

    sampled_row_count: int  # 0 for a result from format 1, which had no sample
    feature_kind: FeatureKind = "columns"
    feature_names: tuple[str, ...] = ()  # of a raster's features, such as dates
    example_columns: tuple[str, ...] = ()  # the non-numeric columns that `describe` names
    raster: RasterMap | None = None
    summaries: dict[int, CandidateSummary] = field(default_factory=dict)
    distances: dict[int, DistanceSummary] = field(default_factory=dict)
    stability: dict[int, Floats] = field(default_factory=dict)
    projections: dict[int, Projection2D | None] = field(default_factory=dict)
    contingency: JointContingency | None = None
