"""A DataFrame's index, as pandas leaves it in an Arrow table or a Parquet file."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

_UNNAMED = "__index_level_"


def is_row_label(name: str) -> bool:
    """Whether a column is an unnamed index, such as a filter leaves, and so none of the user's."""
    return name.startswith(_UNNAMED)


def index_ranges(schema: pa.Schema) -> dict[str, range]:
    """A named index of evenly spaced numbers, of which pandas stores only the ends and the step."""
    with suppress(ValueError, TypeError, KeyError):  # metadata that pandas did not write
        for index in (schema.pandas_metadata or {"index_columns": ()})["index_columns"]:
            name = index["name"] if isinstance(index, dict) else None
            if name is not None and str(name) not in schema.names:
                return {str(name): range(index["start"], index["stop"], index["step"])}
    return {}


def range_warning(name: str, fits: bool) -> str:
    """Arrow keeps the metadata through a sort, and the file is then the same as a true one."""
    problem = (
        "Its values are counted off by position, which is wrong if the rows were sorted or "
        "reordered after they left pandas"
        if fits
        else "The file has another number of rows by now, so it has no such column"
    )
    return (
        f"A Parquet file has only the first and last values of the pandas index {name!r}. "
        f"{problem}. To store the values, call reset_index() before to_parquet or Arrow."
    )


def range_array(numbers: range) -> pa.Array:
    values = np.arange(len(numbers), dtype=np.int64) * numbers.step + numbers.start
    return pa.array(values, codec.SCALAR_TYPES[int])
