"""Inference: from the feature table and the model to a k, its basis and every k's probability."""

import numpy as np
from scipy.special import expit, softmax

from kdask.core.types import Bools, Floats
from kdask.metrics.criteria.elbow import MIN_ELBOW_SHARPNESS
from kdask.selection.estimate import Code, Diagnostic, KEstimate, get_confidence
from kdask.selection.features import FeatureTable
from kdask.selection.fit_features import Features
from kdask.selection.networks import Network, SelectionModel
from kdask.selection.posterior import KPosterior

# The prior is proportional to k ** -PRIOR_EXPONENT.
PRIOR_EXPONENT = 0.7
# Expected agreements within about this fraction of the highest form a plateau.
PLATEAU_WIDTH = 0.04
# Fits with at least this adjusted Rand index are one partition, whose exact k is at the top logit.
SAME_PARTITION_ARI = 0.95
# The log odds from which a separated k is accepted as the exact count.
MIN_SEPARATED_LOGIT = 0.3
# The best partition of unimodal data has at most this many segments.
MAX_SEGMENTS = 8
# Fewer distinct rows cannot show with high confidence that the data is unimodal.
MIN_UNIMODAL_ROWS = 500
# A k is good if it reaches this fraction of the best adjusted Rand index.
GOOD_FRACTION = 0.9
# The evidence that `reason` can name, and the prefixes of its features' names.
EVIDENCE_PREFIXES = {
    "silhouette": ("silhouette", "margin", "davies", "calinski", "quality", "min_sep", "mean_sep"),
    "elbow": ("elbow", "slope", "unexplained"),
    "gap": ("gap",),
    "bic": ("bic", "tied", "spherical", "mixture", "posterior", "within", "radial"),
    "modularity": ("modularity", "edge", "log_edge", "max_link", "max_cond", "min_cond"),
    "stability": ("ari", "nesting"),
    "valleys": (
        *("valley", "mode", "next_modes", "max_modes", "is_separated"),
        *("min_z", "median_z", "max_z", "pooled", "border", "max_border"),
    ),
    "sizes": ("size", "min_size", "max_size", "undersized"),
}
MAX_NAMED_EVIDENCE = 2


def compute_ranking_logits(ranking: Network, table: FeatureTable) -> Floats:
    """Return the logit of each k in `table`, including the prior."""
    logits: Floats = ranking.compute_logits(table.columns) - PRIOR_EXPONENT * np.log(table.k_values)
    return logits


def compute_expected_ari(table: FeatureTable, logits: Floats) -> Floats:
    """Return each fit's mean adjusted Rand index with all fits, weighted by softmax(`logits`)."""
    expected: Floats = table.similarity @ softmax(logits)
    return expected


def build_posterior_features(table: FeatureTable, logits: Floats) -> Features:
    """Return the features of each k that follow from the ranking network's `logits`."""
    expected = compute_expected_ari(table, logits)
    relative = expected / expected.max()
    return {
        "relative_ari": relative,
        "log_regret": np.log(1.03 - relative),
        "log_uncertainty": np.full(len(expected), np.log(1.01 - expected.max())),
        "log_posterior": np.log(softmax(logits) + 0.01),
        "logit": logits,
    }


def build_choice_features(table: FeatureTable, logits: Floats, k: int) -> Features:
    """Return all features of `k`. Those of its substructure are 0 unless it is separated."""
    index = np.searchsorted(table.k_values, k)
    columns = table.columns | build_posterior_features(table, logits)
    substructure = {name: 0.0 for name in table.single if name.startswith("inner_")}
    return table.separated.get(k, substructure) | {
        name: float(column[index]) for name, column in columns.items()
    }


def build_single_features(table: FeatureTable, logits: Floats) -> Features:
    """Return the features of k = 1, with a few of the fit that has the highest of `logits`."""
    best = logits.argmax()
    names = ("log_k", "elbow", "mode_fraction", "border_ratio", "size_balance")
    features = {f"best.{name}": table.columns[name][best] for name in names}
    return table.single | features | {"best.logit": logits[best]}


def choose_partition(separated: Network, table: FeatureTable, logits: Floats) -> tuple[int, Code]:
    """Return the best k > 1, and the code of what decided it."""
    for k in sorted(table.separated, reverse=True):
        if separated.compute_logits(build_choice_features(table, logits, k)) > MIN_SEPARATED_LOGIT:
            return k, Code.SEPARATED
    expected, k_values = compute_expected_ari(table, logits), table.k_values
    # The middle of a plateau varies less between seeds than its highest point.
    middle = softmax(expected / expected.max() / PLATEAU_WIDTH) @ np.log(k_values)
    best, peak = np.abs(np.log(k_values) - middle).argmin(), logits.argmax()
    if table.similarity[best, peak] >= SAME_PARTITION_ARI:
        best = peak
    # Clusters below `min_cluster_size` add nothing to a separated k.
    counted_k = round(k_values[best] * (1 - table.columns["undersized_fraction"][best]))
    if counted_k < k_values[best] and counted_k in table.separated:
        return counted_k, Code.SEPARATED
    return int(k_values[best]), Code.BEST_RANKED


def infer_k(model: SelectionModel, table: FeatureTable) -> KEstimate:
    """Return the largest clearly separated k; else 1 if that is probable; else the best fit's k."""
    logits = compute_ranking_logits(model.ranking, table)
    k, code = choose_partition(model.separated, table, logits)
    index, single = np.searchsorted(table.k_values, k), 0.0
    if code != Code.SEPARATED:
        single = float(expit(model.single.compute_logits(build_single_features(table, logits))))
    probabilities = (1 - single) * _calibrate_probabilities(model, table, logits, k)
    probability, mode_fraction = probabilities[index], table.columns["mode_fraction"][index]
    if single > 0.5:
        k, code, probability, mode_fraction = 1, Code.UNIMODAL, single, 1.0
    posterior = KPosterior(
        k_values=table.k_values,
        probabilities=probabilities,
        single_probability=single,
        logits=logits,
        similarity=table.similarity,
        is_separated=table.columns["is_separated"] > 0,
        is_level=_find_nested_levels(table),
        max_preferred_k=MAX_SEGMENTS if k == 1 else np.inf,
        is_exact=code == Code.SEPARATED and get_confidence(probability) == "high",
    )
    alternatives = posterior.list_alternatives(k, [1, *table.k_values.tolist()])
    reasons = [Diagnostic(code, {"k": k, "mode_count": round(mode_fraction * k)})]
    rivals = [*alternatives, *table.k_values[np.argsort(-logits)].tolist()]
    rival = next((other for other in rivals if other not in (1, k)), None)
    if code == Code.BEST_RANKED and rival and (evidence := _list_evidence(model, table, k, rival)):
        reasons.append(Diagnostic(Code.DECIDING_EVIDENCE, {"rival": rival, "evidence": evidence}))
    confidence = get_confidence(probability)
    if k == 1 and table.single["data.row_count"] < np.log(MIN_UNIMODAL_ROWS):
        confidence = "medium"
    return KEstimate(
        n_clusters=k,
        confidence=confidence,
        alternatives=alternatives,
        reasons=reasons,
        probability=float(probability),
        mode_fraction=float(mode_fraction),
        posterior=posterior,
    )


def _find_nested_levels(table: FeatureTable) -> Bools:
    """Return which fits are separated, and at a sharp elbow or a peak of the silhouette."""
    silhouettes = np.pad(table.columns["silhouette"], 1, constant_values=-np.inf)
    is_peak = silhouettes[1:-1] > np.maximum(silhouettes[:-2], silhouettes[2:])
    has_elbow = table.columns["elbow"] >= np.log(MIN_ELBOW_SHARPNESS)
    is_level: Bools = (table.columns["is_separated"] > 0) & (is_peak | has_elbow)
    return is_level


def _calibrate_probabilities(
    model: SelectionModel, table: FeatureTable, logits: Floats, k: int
) -> Floats:
    """Return the probability that each k is good, if the data has clusters and `k` is chosen."""
    chosen = expit(model.confidence.compute_logits(build_choice_features(table, logits, k)))
    others = expit(model.calibration.compute_logits(build_posterior_features(table, logits)))
    # A fit that is nearly the chosen partition is good when that one is. No fit outranks it.
    similarity = table.similarity[np.searchsorted(table.k_values, k)]
    bounds = chosen * np.where(table.k_values == k, 1.0, np.clip(similarity, GOOD_FRACTION, 0.99))
    return np.where(similarity >= GOOD_FRACTION, bounds, np.minimum(others, bounds))


def _list_evidence(model: SelectionModel, table: FeatureTable, k: int, rival: int) -> list[str]:
    """Return the keys of `EVIDENCE_PREFIXES` that most raise the logit of `k` over `rival`'s."""
    inputs = model.ranking.standardize_inputs(table.columns)
    terms = model.ranking.attribute_difference(*inputs[np.searchsorted(table.k_values, [k, rival])])
    names = model.ranking.names.tolist()
    totals = {
        evidence: terms[[name.startswith(prefixes) for name in names]].sum()
        for evidence, prefixes in EVIDENCE_PREFIXES.items()
    }
    ranked = sorted(totals, key=lambda evidence: -totals[evidence])
    return [evidence for evidence in ranked[:MAX_NAMED_EVIDENCE] if totals[evidence] > 0]
