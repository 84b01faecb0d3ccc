"""Folders of Parquet files in which only a log says which rows are current."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.files.paths import InputFile, file_system, is_web

# By the name of the log's folder: the format, and an Arrow table of its current rows.
_LOGS = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(folder).to_pyarrow_table()"),
    ".hoodie": ("a Hudi", "table"),
}


def refuse_logged_tables(files: Sequence[InputFile]) -> None:
    """Their files also hold rows that were deleted, replaced or never committed."""
    one_per_folder = {posixpath.dirname(file.location.replace(os.sep, "/")): file for file in files}
    checked: set[str] = set()
    for file in one_per_folder.values():
        for log in _logs_above(file, checked):
            kind, table = _LOGS[log]
            raise InputError(
                f"{file.path} is in {kind} table (it has a {log} folder), whose files also hold "
                "deleted and outdated rows. Read the current ones with the format's own library, "
                f"as in mr.from_arrow({table}), or export them as plain Parquet."
            )


def _logs_above(file: InputFile, checked: set[str]) -> Iterator[str]:
    if file.member:
        yield from _LOGS.keys() & set(file.member.name.split("/"))
        return
    if file.is_local:
        is_folder, path = os.path.isdir, file.location.replace(os.sep, "/")
    elif is_web(file.location):
        return
    else:
        system, path = file_system(file.location, file.storage_options or {})
        is_folder = system.isdir
    while (path := path.rpartition("/")[0]) and path not in checked:
        checked.add(path)
        # Each look at a store is a request, and a table may have thousands of `key=value` folders.
        if file.is_local or "=" not in posixpath.basename(path):
            with suppress(OSError):  # a bucket's upper folders may be closed to this reader
                yield from [log for log in _LOGS if is_folder(f"{path}/{log}")]
