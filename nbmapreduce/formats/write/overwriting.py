"""What a new output may replace: a file that the user names, or the parts of an earlier job."""

import contextlib
import json
import posixpath
import re
import unicodedata
import zlib
from collections.abc import Callable, Mapping

from nbmapreduce.core.errors import OutputError
from nbmapreduce.formats.files.paths import is_data

SUCCESS = "_SUCCESS"
# Other programs read every byte that is in a folder, even in hidden files. So the record of what a
# job wrote is in the names of empty files, as a fingerprint of each part's name and size.
MARKER = ".nbmapreduce-parts-"
MARKERS = ".nbmapreduce-parts"  # their folder, as DuckDB takes its columns from the first files
PARTS_PER_MARKER = 10  # which keeps a path within what Windows allows
# `folder/*` does not reach into `key=value` folders, so DuckDB would find only `_SUCCESS`, and give
# no rows. It stops at this empty file instead, which is no gzip stream, and shows its name.
SIGNPOST = MARKER + "are-in-subfolders.gz"
# A folder's entries, with None for all but plain files. Those in folders of ours are included.
Sizes = Mapping[str, int | None]


def _fingerprint(name: str, size: int | None) -> str:
    # macOS may give a name back with its accents decomposed.
    entry = f"{unicodedata.normalize('NFC', name)}:{size}"
    return f"{zlib.crc32(entry.encode(errors='replace')):08x}"


def markers(parts: Sizes) -> list[str]:
    """The names of the empty files that tell a later job what it may delete."""
    prints = [_fingerprint(name, size) for name, size in sorted(parts.items())]
    starts = range(0, len(prints) or 1, PARTS_PER_MARKER)
    names = [f"{MARKERS}/{MARKER}{''.join(prints[at : at + PARTS_PER_MARKER])}" for at in starts]
    return names + [SIGNPOST] * any("/" in name for name in parts)


def is_ours(folder: str) -> bool:
    """Whether a job makes folders of such a name inside its output."""
    return folder == MARKERS or ("=" in folder and is_data(folder))


def _markers_of_release_1(success: bytes) -> list[str]:
    """Release 0.1 listed its parts in `_SUCCESS`."""
    with contextlib.suppress(ValueError):
        match json.loads(success):
            case {"writer": "nbmapreduce", "parts": dict(parts)}:
                return markers(parts)
    return []


def earlier_output(
    shown: str, entries: Sizes, overwrite: bool, read_success: Callable[[], bytes]
) -> list[str]:
    """Which of a folder's entries the new output replaces. Refuses if there is other data."""
    data = [name for name in sorted(entries) if is_data(posixpath.basename(name))]
    marks = [name for name in entries if posixpath.basename(name).startswith(MARKER)]
    if not data and SUCCESS not in entries:
        return marks
    if not overwrite:
        raise OutputError(
            f"{shown} already exists. Pass overwrite=True to replace an earlier job's output, "
            "or choose another folder."
        )
    record = _markers_of_release_1(read_success()) if entries.get(SUCCESS) else marks
    written = {each for mark in record for each in re.findall("[0-9a-f]{8}", mark)}
    others = [name for name in data if _fingerprint(name, entries[name]) not in written]
    if others or not record:
        listed = ", ".join(others[:3] or [SUCCESS]) + ", ..." * (len(others) > 3)
        raise OutputError(
            f"{shown} holds files that no job wrote there, or that were changed since ({listed}). "
            "overwrite=True never deletes those, and they would be read with the new records. "
            "Move them, or choose another folder."
        )
    return [*data, *marks, *([SUCCESS] if SUCCESS in entries else [])]


def not_a_folder(shown: str) -> OutputError:
    return OutputError(
        f"{shown} is a file, but a path without the format's suffix is a folder of parts. "
        "Choose another name."
    )


def not_a_file(shown: str) -> OutputError:
    return OutputError(
        f"{shown} is a folder, but a path with the format's suffix is one file. Remove the folder, "
        f"choose another name, or write parts to {shown + '/'!r}."
    )


def file_exists(shown: str) -> OutputError:
    return OutputError(
        f"{shown} already exists. Pass overwrite=True to replace it, or choose another name."
    )
