"""Folders of Parquet files in which only a log says which rows are current."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.remote import file_system, is_web

# By the name of the log's folder: the format, and an Arrow table of its current rows.
_LOGS = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(folder).to_pyarrow_table()"),
    ".hoodie": ("a Hudi", "table"),
    "metadata": ("an Iceberg", "table"),
}
_ICEBERG_FILES = (".metadata.json", ".metadata.json.gz")  # any folder may be called "metadata"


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
        yield from (_LOGS.keys() - {"metadata"}) & set(file.member.name.split("/"))
        return
    names_in: Callable[[str], list[str]]
    if file.is_local:
        path = file.location.replace(os.sep, "/")
        is_folder, names_in = os.path.isdir, os.listdir
    elif is_web(file.location):
        return
    else:
        system, path = file_system(file.location, file.storage_options or {})
        is_folder, names_in = system.isdir, functools.partial(system.ls, detail=False)
    while (path := path.rpartition("/")[0]) and path not in checked:
        checked.add(path)
        # Each look at a store is a request, and a table may have thousands of `key=value` folders.
        if file.is_local or "=" not in posixpath.basename(path):
            with suppress(OSError):  # a bucket's upper folders may be closed to this reader
                for log in [log for log in _LOGS if is_folder(f"{path}/{log}")]:
                    if log != "metadata" or any(
                        name.endswith(_ICEBERG_FILES) for name in names_in(f"{path}/{log}")
                    ):
                        yield log
