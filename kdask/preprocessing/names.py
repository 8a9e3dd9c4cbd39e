"""Hints from English column names. They only break ties that the values leave."""

import re
from collections.abc import Sequence

# Each pattern is searched for in a name's lowercase words, joined by spaces.
ROW_NUMBER = r"^(|unnamed \d+|index|idx|row|row ?(num|number|no|index)|(index )?level 0)$"
ID = r"^id\b|\b((cust|customer|user|client|order|account|row|u|uu|gu)?id|key|pk|identifier)$"
CODE = rf"{ROW_NUMBER}|{ID}|\b(zip|postal|post|fips) ?code$|\b(zip|fips|ssn)$|^(phone|sku)$"
CATEGORY = r"\b(cluster|segment|label|class|target|category|type|region|country|state)$"
DATE = r"\b(date|datetime|timestamp|time|ts|dt|at|dob|epoch|created|joined)\b"
FREE_TEXT = r"\b(comments?|notes?|text|description|remarks)\b"
LATITUDE, LONGITUDE = r"\b(lat|latitude)\b", r"\b(lon|lng|long|longitude)\b"
# Columns share a unit if all names match one of these, with the same text in its groups. A unit
# after a number is no match: in "spend_12m" it is part of a duration.
SHARED_UNITS = (
    r"^(.*)\b(?:[xyz]|easting|northing)\b(.*)$",
    r"^(.*?)\b(?:[rgb]|red|green|blue|nir|swir|coastal|red ?edge)(?: \d+| \d+ a)?$",
    r"\b(pca?|comp|component|svd|umap|tsne|latent|dim|coord|emb\w*|vec|band|pixel|px|mfcc) \d+",
    r"[^\d] (mm|cm|m|km|um|nm|ft|mg|kg|ms|hz|db|dbm|ppm)$",
)


def match_name(pattern: str, name: str | None) -> re.Match[str] | None:
    """Search for `pattern` in the words of `name`: snake_case, camelCase or plain text."""
    if name is None:
        return None
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return re.search(pattern, " ".join(words) or name.strip())


def names_share_unit(names: Sequence[str]) -> bool:
    """Return whether `names` are all coordinates, bands or components, or end in one unit."""
    for pattern in SHARED_UNITS:
        groups = {
            match and match.groups() for match in (match_name(pattern, name) for name in names)
        }
        if len(groups) == 1 and None not in groups:
            return True
    return False


def are_placeholders(names: Sequence[str]) -> bool:
    """Return whether `names` only enumerate the columns, as "a", "b" or "f0", "f1" do."""
    stems = [re.sub(r"[\d\W_]+", "", name) for name in names]
    return len({stem for stem in stems if len(stem) > 1}) <= 1
