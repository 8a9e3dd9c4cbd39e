"""A short name for each cluster from its distinguishing features: "high spend, low recency"."""

from collections import Counter, defaultdict

import numpy as np

from kdask.core.formatting import format_number, truncate_text
from kdask.report.features import MIN_CATEGORY_SHARE, MIN_EFFECT_SIZE, Feature, FeatureRanking
from kdask.result.column_summary import ColumnSummary
from kdask.result.profile import Profile

# A series is flat if its effect sizes lie within this range.
MAX_FLAT_RANGE = 0.5
# A binary column has one of its two values in a cluster whose share is this close to 0 or 1.
BINARY_TOLERANCE = 0.25
# A feature is named only if it scores at least this fraction of the best one.
MIN_RELATIVE_SCORE = 0.5
FEATURES_PER_NAME, KEYWORDS_PER_NAME = 2, 3
# Names that are still equal with this many more values get their clusters' numbers.
MAX_ADDED_VALUES = 2
# Maximum length of a column name or a category in a cluster name.
MAX_PART_LENGTH = 32


def name_clusters(profile: Profile) -> list[str]:
    """Return each cluster's stored name, or else a unique generated one."""
    k, columns = len(profile.sizes), profile.interpretable_columns
    if k == 1:
        return [profile.names.get(0, "all rows")]
    clustered = [column for column in columns if column.clustered]
    # Described columns say more than clustered columns that have only a number.
    pools = [columns] if profile.has_names else [[c for c in columns if not c.clustered], columns]
    rankings = [FeatureRanking(profile, pool) for pool in pools if pool]
    phrases = [_list_phrases(profile, cluster, rankings, clustered) for cluster in range(k)]
    for _ in range(MAX_ADDED_VALUES):
        _distinguish_duplicates(phrases, [column for column in clustered if not column.categories])
    counts = Counter(map(frozenset, phrases))
    return [
        profile.names.get(cluster)
        or ", ".join(items) + (f" #{cluster}" if counts[frozenset(items)] > 1 else "")
        for cluster, items in enumerate(phrases)
    ]


def format_default_name(cluster: int) -> str:
    """Return the name of a cluster that no column describes."""
    return f"cluster {cluster}"


def get_keywords(profile: Profile, cluster: int) -> list[str]:
    """Return the cluster's keywords from the first text column that has any."""
    return next((words[cluster] for words in profile.keywords.values() if words[cluster]), [])


def _list_phrases(
    profile: Profile, cluster: int, rankings: list[FeatureRanking], clustered: list[ColumnSummary]
) -> list[str]:
    """Return the parts of the name of `cluster`, one of which its nearest neighbor lacks."""
    neighbor = profile.neighbors[cluster]
    if keywords := get_keywords(profile, cluster):
        shared, selected = get_keywords(profile, neighbor), keywords[:KEYWORDS_PER_NAME]
        if distinct := next((word for word in keywords if word not in shared), None):
            selected[-1] = selected[-1] if distinct in selected else distinct
        return selected
    if profile.is_series and (phrase := _describe_flat_series(clustered, cluster)):
        return [phrase]
    for ranking in rankings:
        features = ranking.get_features(cluster, FEATURES_PER_NAME)
        contrast = ranking.get_contrast(cluster)
        if features or (contrast and ranking is rankings[-1]):
            return _describe_features(features, contrast, cluster, neighbor)
    if not clustered or not profile.sizes[cluster]:
        return [format_default_name(cluster)]
    return ["most rows" if profile.shares[cluster] > 0.5 else "near the average"]


def _describe_features(
    features: list[Feature], contrast: Feature | None, cluster: int, neighbor: int
) -> list[str]:
    """Return phrases for the strong `features`, with `contrast` unless one of them is as good."""
    features = [item for item in features if item.score >= MIN_RELATIVE_SCORE * features[0].score]
    # A category of a minority of the rows reads correctly only in a list of its column's values.
    features = [
        item
        for item in features
        if item.column is features[0].column
        or not (item.category and item.category.shares[cluster] < MIN_CATEGORY_SHARE)
    ]
    if contrast and all(
        item.contrast < MIN_RELATIVE_SCORE * contrast.contrast for item in features
    ):
        features = [*features[: FEATURES_PER_NAME - 1], contrast]
    discriminative = max(features, key=lambda item: item.contrast)
    phrases = []
    for index, item in enumerate(features):
        column, name = item.column, _format_column_name(item.column)
        if item.category:
            category = truncate_text(item.category.name, MAX_PART_LENGTH)
            is_repeated = index and features[index - 1].column is column
            phrases.append(category if is_repeated else f"{name}: {category}")
            continue
        phrase = _format_direction(column, cluster)
        # "High" or "low" does not distinguish a cluster from a neighbor that is so too.
        is_shared = item is discriminative and item.contrast > 0
        is_shared = is_shared and phrase == _format_direction(column, neighbor)
        is_shared = is_shared and abs(column.effect_sizes[neighbor]) >= MIN_EFFECT_SIZE
        needs_value = is_shared or not item.score
        phrases.append((needs_value and _format_value(column, cluster)) or phrase)
    return phrases


def _distinguish_duplicates(phrases: list[list[str]], numeric: list[ColumnSummary]) -> None:
    """Give clusters with equal `phrases` their values in the column where they differ most.

    `phrases` has a list per cluster, and is modified in place.
    """
    groups = defaultdict(list)
    for cluster, items in enumerate(phrases):
        groups[frozenset(items)].append(cluster)
    effect_sizes = np.nan_to_num([column.effect_sizes for column in numeric])
    for clusters in groups.values():
        if len(clusters) > 1 and numeric:
            column = numeric[np.ptp(effect_sizes[:, clusters], axis=1).argmax()]
            for cluster in clusters:
                if (value := _format_value(column, cluster)) and value not in phrases[cluster]:
                    direction = _format_direction(column, cluster)
                    phrases[cluster] = [*(p for p in phrases[cluster] if p != direction), value]


def _format_direction(column: ColumnSummary, cluster: int) -> str:
    """Return whether `cluster` is above or below all rows in a numeric `column`: "high spend"."""
    name, is_above = _format_column_name(column), bool(column.effect_sizes[cluster] > 0)
    if column.statistic != "share":
        return f"{'high' if is_above else 'low'} {name}"
    if abs(column.values[cluster] - is_above) <= BINARY_TOLERANCE:
        return f"{name}: {(column.codes or ('no', 'yes'))[is_above]}"
    if column.codes:
        return f"more often {name}: {column.codes[is_above]}"
    return f"{'more' if is_above else 'less'} often {name}"


def _format_value(column: ColumnSummary, cluster: int) -> str:
    """Return the statistic of a numeric `column` as a phrase, or "" if it is missing."""
    name, value = _format_column_name(column), column.values[cluster]
    if np.isnan(value):
        return ""
    if column.statistic == "share":
        return f"{name}: {value:.0%} {column.codes[1] if column.codes else 'yes'}"
    # One digit fewer than a table shows, unless that would hide most of a small value.
    scale = float(np.clip(10 * abs(value), column.spread, 10 * column.spread))
    return f"{name} about {format_number(value, scale)}"


def _format_column_name(column: ColumnSummary) -> str:
    """Return the truncated name of `column`, in a form that is safe at the start of a cell."""
    name = truncate_text(column.name, MAX_PART_LENGTH)
    # "high 3" would read as a value, and a spreadsheet would evaluate a name that starts with "=".
    return f"column {name}" if name.isdigit() or name.startswith(tuple("=+-@")) else name


def _describe_flat_series(series: list[ColumnSummary], cluster: int) -> str | None:
    """Return a phrase for a cluster that is high, low or average in every column of a series."""
    effect_sizes = np.array([column.effect_sizes[cluster] for column in series])
    is_high = (effect_sizes >= MIN_EFFECT_SIZE).all()
    is_low = (effect_sizes <= -MIN_EFFECT_SIZE).all()
    mean = np.mean([column.values[cluster] for column in series])
    if np.isnan(mean) or not (is_high or is_low or np.ptp(effect_sizes) <= MAX_FLAT_RANGE):
        return None
    word = "high" if is_high else "low" if is_low else "average"
    return f"{word} throughout (about {format_number(mean, series[0].spread)})"
