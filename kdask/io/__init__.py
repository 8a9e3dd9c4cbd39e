"""Reading any input as batches of rows, and writing outputs. All format-specific code is here."""

from kdask.core.batch import Batch, ComputeFunction, Partition
from kdask.io.opening import open_source
from kdask.io.output.labels import label_rows, map_rows
from kdask.io.source import Source

__all__ = [
    "Batch",
    "ComputeFunction",
    "Partition",
    "Source",
    "label_rows",
    "map_rows",
    "open_source",
]
