"""Conversion of parsed JSON in formats 1 and 2 to format 3, which is then validated as usual.

The string keys that are read here are those that the earlier releases wrote.
"""

from base64 import b64decode
from typing import Any

import msgspec
import numpy as np

from kdask.core.types import Floats
from kdask.preprocessing.scaler import Scaler
from kdask.result.projection import ProjectionAxis, build_projection
from kdask.result.schema.aggregates import encode_projection
from kdask.result.schema.arrays import encode_array

type JsonObject = dict[str, Any]

UNCHANGED_MEMBERS = (
    *("kind", "k", "confidence", "alternatives", "reason", "picks", "notes", "n_rows", "scores"),
    *("total_inertia", "run", "options"),
)
# Each transform's class name in format 2, its tag in format 3, and the fields that were renamed.
STEPS = {
    "Dense": ("densify", {}),
    "Logarithm": ("log", {}),
    "Impute": ("impute", {}),
    "Sphere": (
        "sphere",
        {"latitude": "latitude_index", "longitude": "longitude_index", "west": "min_longitude"},
    ),
    "OneHot": ("one_hot", {"levels": "categories"}),
    "Components": ("pca", {"share": "explained_variance_ratio"}),
}


def migrate_result(document: JsonObject) -> JsonObject:
    """Return a result of format 1 or 2 in format 3."""
    columns = document["columns"]
    clusters = {int(k): item for k, item in document["clusters"].items()}
    centers: dict[int, Floats] = {
        k: np.array(item["centers"], np.float64) for k, item in clusters.items()
    }
    if document["format"] == 1:
        preprocessing = _migrate_format_1_preprocessing(document)
        # Format 1 stores the centers in the input's units.
        saved_scaler = document["space"]
        scaler = Scaler(
            np.array(saved_scaler["mean"], float),
            np.array(saved_scaler["scale"], float),
            saved_scaler["metric"],
        )
        with np.errstate(all="ignore"):
            centers = {k: scaler.transform(values) for k, values in centers.items()}
    else:
        preprocessing = _migrate_format_2_preprocessing(document["preparation"])
    estimate, projected_rows = document.get("advice"), document["preview"]
    projected_k = (estimate or document)["k"] if projected_rows else None
    result: JsonObject = {name: document[name] for name in UNCHANGED_MEMBERS} | {
        "format": 3,
        "recommended": estimate,
        "preprocessing": preprocessing,
        "features": columns | {name: _encode_list(columns[name]) for name in ("mean", "std")},
        "candidates": [
            {
                "k": k,
                "centers": _encode_list(centers[k]),
                "sizes": _encode_list(item["sizes"], np.int64),
                "projection": _migrate_projection(projected_rows, k) if k == projected_k else None,
            }
            for k, item in clusters.items()
        ],
    }
    if stored_sample := document.get("digest"):
        result["features"] |= {
            "type": stored_sample["form"],
            "raster_names": stored_sample["features"],
        }
        result |= _migrate_sample(stored_sample, document["options"]["describe"] or [])
    return result


def _encode_list(values: Any, dtype: Any = np.float64) -> Any:
    """Return nested lists as the JSON object of an `EncodedArray`."""
    return msgspec.to_builtins(encode_array(np.array(values, dtype)))


def _migrate_format_1_preprocessing(document: JsonObject) -> JsonObject:
    """Return the preprocessing section. Format 1 has no transform other than scaling."""
    saved_scaler, options, names = (
        document["space"],
        document["options"],
        document["columns"]["names"],
    )
    width = len(saved_scaler["mean"])
    indices = [item for item in document["columns"]["selection"] or () if isinstance(item, int)]
    return {
        "input": {
            "feature_count": width,
            "feature_names": names,
            "feature_indices": indices if len(indices) == width else None,
            "column_count": None,
            "has_embedding": False,
            "categorical_columns": [],
        },
        "row_filter": {
            "missing": options["missing"],
            "reject_zero_rows": saved_scaler["metric"] == "cosine" and not options["standardize"],
            "column_labels": names,
        },
        "steps": [],
        "scaler": {
            "mean": _encode_list(saved_scaler["mean"]),
            "scale": _encode_list(saved_scaler["scale"]),
            "metric": saved_scaler["metric"],
            "feature_names": None,
        },
        "columns": {
            "roles": [(name, "clustered") for name in names or ()],
            "clustered": names or ["all columns"],
            "center_columns": names,
            "described": [],
            "logged": [],
            "categorical": [],
            "id_column": None,
            "standardized": options["standardize"],
            "on_sphere": False,
            "reduced": False,
        },
    }


def _migrate_format_2_preprocessing(preparation: JsonObject) -> JsonObject:
    """Return the preprocessing section for the "preparation" member of format 2."""
    steps = []
    for transform in preparation["transforms"]:
        tag, renamed = STEPS[transform["type"]]
        steps.append({"step": tag} | _migrate_fields(transform, **renamed))
    return {
        "input": _migrate_fields(
            preparation["columns"],
            width="feature_count",
            names="feature_names",
            positions="feature_indices",
            n_input="column_count",
            vector="has_embedding",
            attributes="categorical_columns",
        ),
        "row_filter": _migrate_fields(
            preparation["row_filter"], directions="reject_zero_rows", names="column_labels"
        ),
        "steps": steps,
        "scaler": _migrate_fields(preparation["space"], names="feature_names"),
        "columns": _migrate_fields(
            preparation["account"], names="center_columns", weighed="categorical"
        ),
    }


def _migrate_fields(instance: JsonObject, **new_names: str) -> JsonObject:
    """Return the fields of a format 2 dataclass, renamed by `new_names`."""
    fields = instance["fields"].items()
    return {new_names.get(name, name): _migrate_value(value) for name, value in fields}


def _migrate_value(value: Any) -> Any:
    """Return a field of a format 2 dataclass with its mappings and arrays converted."""
    match value:
        case {"type": "mapping", "items": items}:
            return items
        case {"type": "array", "dtype": dtype, "shape": shape, "values": values}:
            return _encode_list(np.reshape(values, shape), dtype)
        case {"type": "array", "dtype": dtype, "shape": shape, "base64": data}:
            return _encode_list(np.frombuffer(b64decode(data), dtype).reshape(shape), dtype)
    return value


def _migrate_sample(stored_sample: JsonObject, described: list[str]) -> JsonObject:
    """Convert the sampled rows of format 2, whose arrays already have the encoding of format 3."""
    columns = [
        column
        | {
            "type": "boolean" if column["kind"] == "yes/no" else column["kind"],
            "categories": column["levels"],
            "last_is_pooled": column["kind"] == "category" and column["levels"][-1:] == ["(other)"],
        }
        for column in stored_sample["columns"]
    ]
    raster = stored_sample["raster"]
    return {
        "sampled_row_count": stored_sample["rows"]["shape"][0],
        "example_columns": [
            column["name"]
            for column in columns
            if column["name"] in described and column["type"] not in ("number", "boolean")
        ],
        "rows": stored_sample | {"indices": stored_sample["rows"], "columns": columns},
        "raster": raster
        and {
            "labels": raster["labels"],
            "input_shape": raster["shape"],
            "axis_names": raster["axes"],
            "complete": raster["whole"],
        },
    }


def _migrate_projection(projected_rows: JsonObject, k: int) -> Any:
    """Aggregate the projected rows that format 1 stores for the recommended k."""
    labels, weights = (
        np.array(projected_rows["labels"], np.int32),
        np.array(projected_rows["weights"], float),
    )
    values, centers = (
        projected_rows["silhouettes"],
        np.array(projected_rows["centers"], float).reshape(k, -1),
    )
    projection = build_projection(
        np.array(projected_rows["points"], float),
        labels,
        weights,
        centers,
        tuple(map(ProjectionAxis, projected_rows["axes"])),
        None if values is None else (np.array(values, float), labels, weights),
    )
    return projection and msgspec.to_builtins(encode_projection(projection))
