"""The report's cards: each cluster's name, size, distinguishing features and examples."""

from collections import defaultdict
from dataclasses import dataclass

from kdask.core.formatting import truncate_text
from kdask.report.features import Feature, FeatureRanking
from kdask.report.heatmap import format_row_name, format_share, format_statistic
from kdask.report.naming import get_keywords
from kdask.report.tables import build_example_table
from kdask.result.profile import Profile
from kdask.result.record import ResultRecord

MAX_CARD_FEATURES, MAX_EXAMPLES, MAX_EXAMPLE_LENGTH = 4, 3, 160


@dataclass(frozen=True)
class Card:
    """The details of one cluster."""

    neighbor: int | None  # the nearest cluster, if it is known
    features: list[tuple[str, str, str, str]]  # name; value here, in the neighbor and in all rows
    keywords: list[str]
    example_texts: list[str]
    example_rows: list[int]


def build_cards(rec: ResultRecord, profile: Profile, clusters: list[int]) -> dict[int, Card]:
    """Return the card of each of `clusters`, which belong to the candidate of `profile`."""
    k = len(profile.sizes)
    texts, rows = defaultdict[int, list[str]](list), defaultdict[int, list[int]](list)
    if rec.aggregates.sampled_row_count:
        examples = build_example_table(rec, k, MAX_EXAMPLES)
        examples = examples[examples["cluster"].isin(clusters)]
        for cluster, row, *values in examples.itertuples(index=False, name=None):
            rows[cluster].append(row)
            if joined := " · ".join(value for value in values if isinstance(value, str) and value):
                texts[cluster].append(truncate_text(joined, MAX_EXAMPLE_LENGTH))
    ranking, cards = FeatureRanking(profile, profile.interpretable_columns), {}
    for cluster in clusters:
        neighbor, features = int(profile.neighbors[cluster]), ranking.get_features(cluster)
        if (contrast := ranking.get_contrast(cluster)) and contrast not in features[:2]:
            features = [*features[:1], contrast, *(f for f in features[1:] if f != contrast)]
        table = [_format_feature(feature, cluster, neighbor) for feature in features]
        cards[cluster] = Card(
            neighbor=None if neighbor == cluster else neighbor,
            # If most rows have one value, such as 0, a cluster can differ and have the same median.
            features=[row for row in table if row[1] and len(set(row[1:])) > 1][:MAX_CARD_FEATURES],
            keywords=get_keywords(profile, cluster),
            example_texts=texts[cluster],
            example_rows=rows[cluster],
        )
    return cards


def _format_feature(feature: Feature, cluster: int, neighbor: int) -> tuple[str, str, str, str]:
    """Return the name of `feature`, and its value in `cluster`, in `neighbor` and in all rows."""
    column, category = feature.column, feature.category
    if category:
        values = category.shares[cluster], category.shares[neighbor], category.overall
        here, there, overall = map(format_share, values)
    else:
        values = column.values[cluster], column.values[neighbor], column.overall
        here, there, overall = (format_statistic(column, value) for value in values)
    return format_row_name(column, category), here, there, overall
