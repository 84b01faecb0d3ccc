"""Where a store is. Light, since every start of a cluster asks."""

import os

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.urls import is_url, without_file_scheme

DEFAULT_FOLDER = ".nbmapreduce"


def resolve_location(location: "str | os.PathLike[str] | None") -> str:
    """An absolute folder or a URL. It creates nothing."""
    if location is None:
        location = os.environ.get("NBMAPREDUCE_STORE") or DEFAULT_FOLDER
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise UsageError(f"store is a folder or a URL such as s3://bucket/name, not {location!r}.")
    text = without_file_scheme(os.fspath(location))
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))
