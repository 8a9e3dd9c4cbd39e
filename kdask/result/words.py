"""The words that distinguish each cluster's texts from the other texts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Ints
from kdask.result.stored_sample import MISSING, SampleColumn

# Letters only, so that an account number is never a keyword; and no part of a contraction.
TOKEN_PATTERN = r"(?<!\w['’])\b[^\W\d_]{2,24}\b(?!['’]\w)"  # noqa: RUF001
MAX_KEYWORDS, MIN_STEM_LENGTH = 6, 4
# A keyword's frequency in its cluster exceeds the overall one by this many standard errors.
MIN_Z_SCORE = 3.0

type Keywords = list[list[str]]  # for each cluster, in descending order of score


def extract_keywords(column: SampleColumn, labels: Sequence[tuple[int, Ints]]) -> list[Keywords]:
    """Return the keywords of a text column for each (k, labels), tokenizing it only once.

    At k = 1 they are the most frequent words.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    tokenize = CountVectorizer(stop_words="english", token_pattern=TOKEN_PATTERN).build_analyzer()
    texts = column.get_strings(np.arange(len(column.values)))
    tokens = pd.Series([sorted(set(tokenize(text or ""))) for text in texts], dtype=object)
    tokens = tokens.explode().dropna()
    codes, vocabulary = pd.factorize(tokens, sort=True)
    rows, has_text = tokens.index.to_numpy(np.int64), column.values != MISSING
    return [
        _select_keywords(
            candidate[rows], codes, list(vocabulary), np.bincount(candidate[has_text], minlength=k)
        )
        for k, candidate in labels
    ]


def _select_keywords(
    token_labels: Ints, token_codes: Ints, vocabulary: list[str], text_counts: Ints
) -> Keywords:
    """Return each cluster's significantly overrepresented words.

    `token_labels` and `token_codes` have an element per (text, word) pair, and `text_counts`
    one per cluster.
    """
    k, total = len(text_counts), text_counts.sum()
    pairs = token_labels.astype(np.int64) * len(vocabulary) + token_codes
    pairs, counts = np.unique(pairs, return_counts=True)
    # A rarer word could be one person's name.
    is_frequent = counts >= MIN_GROUP_ROWS
    (clusters, words), counts = np.divmod(pairs[is_frequent], len(vocabulary)), counts[is_frequent]
    sizes, overall_counts = text_counts[clusters], np.bincount(token_codes)[words]
    inside, overall = counts / sizes, overall_counts / total
    outside = (overall_counts - counts + 1) / (total - sizes + 1)
    scores = inside * np.log(inside / outside) if k > 1 else inside
    errors = np.sqrt(overall * (1 - overall) / sizes * (1 - sizes / total))
    significant = np.flatnonzero((scores > 0) & (inside - overall >= MIN_Z_SCORE * errors))
    keywords: Keywords = [[] for _ in range(k)]
    for index in significant[np.argsort(-scores[significant], kind="stable")]:
        word, selected = vocabulary[words[index]], keywords[clusters[index]]
        if len(selected) < MAX_KEYWORDS and not any(_share_stem(word, other) for other in selected):
            selected.append(word)
    return keywords


def _share_stem(word: str, other: str) -> bool:
    """Return whether two words differ only in their suffixes, as "currency" and "currencies"."""
    length = max(MIN_STEM_LENGTH, min(len(word), len(other)) - 1)
    return word[:length] == other[:length]
