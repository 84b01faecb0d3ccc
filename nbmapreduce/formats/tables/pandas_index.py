"""A DataFrame's index, as pandas leaves it in an Arrow table or a Parquet file."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

_UNNAMED = "__index_level_"


def is_row_label(name: str) -> bool:
    """Whether a column is an unnamed index, such as a filter leaves, and so none of the user's."""
    return name.startswith(_UNNAMED)


def index_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """A named index of evenly spaced numbers, of which pandas stores only the ends and the step."""
    with suppress(ValueError, TypeError, KeyError):  # metadata that pandas did not write
        for index in (schema.pandas_metadata or {"index_columns": ()})["index_columns"]:
            if isinstance(index, dict) and index["name"] is not None:
                name, numbers = (
                    str(index["name"]),
                    range(*(index[k] for k in ("start", "stop", "step"))),
                )
                # A slice of the table keeps the metadata, which then says nothing of its rows.
                if len(numbers) == rows and name not in schema.names:
                    return {name: numbers}
    return {}


def range_array(numbers: range) -> pa.Array:
    values = np.arange(len(numbers), dtype=np.int64) * numbers.step + numbers.start
    return pa.array(values, codec.SCALAR_TYPES[int])
