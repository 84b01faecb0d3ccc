"""What a new output may replace: a file that the user names, or the parts of an earlier job."""

import contextlib
import json
from collections.abc import Callable, Mapping

from nbmapreduce.core.errors import OutputError
from nbmapreduce.formats.files.paths import is_data

SUCCESS = "_SUCCESS"
WRITER = "nbmapreduce"
Sizes = Mapping[str, int | None]  # of a folder's entries, with None for all but plain files


def manifest(parts: Sizes) -> bytes:
    """The contents of `_SUCCESS`, which tell a later job what it may delete."""
    return json.dumps({"writer": WRITER, "parts": parts}).encode() + b"\n"


def _written_parts(success: bytes) -> Sizes | None:
    """None for another tool's `_SUCCESS`."""
    with contextlib.suppress(ValueError):
        match json.loads(success):
            case {"writer": writer, "parts": dict(parts)} if writer == WRITER:
                return parts
    return None


def earlier_output(
    shown: str, entries: Sizes, overwrite: bool, read_success: Callable[[], bytes]
) -> list[str]:
    """Which of a folder's entries the new output replaces. Refuses if there is other data."""
    data = [name for name in sorted(entries) if is_data(name)]
    if not data and SUCCESS not in entries:
        return []
    if not overwrite:
        raise OutputError(
            f"{shown} already exists. Pass overwrite=True to replace an earlier job's output, "
            "or choose another folder."
        )
    written = _written_parts(read_success()) if entries.get(SUCCESS) else None
    others = [name for name in data if written is None or written.get(name, -1) != entries[name]]
    if others or written is None:
        listed = ", ".join(others[:3] or [SUCCESS]) + ", ..." * (len(others) > 3)
        raise OutputError(
            f"{shown} holds files that no job wrote there, or that were changed since ({listed}). "
            "overwrite=True never deletes those, and they would be read with the new records. "
            "Move them, or choose another folder."
        )
    return [*data, SUCCESS]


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
