"""Telling a URL from a local path."""

import re

# A scheme has two letters or more, since "C://data" is a path on Windows. fsspec chains file
# systems with "::", as in "simplecache::s3://bucket".
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def without_file_scheme(name: str) -> str:
    """The path that a `file://` URL means: on Windows, `file:///C:/a` is `C:\\a`."""
    if not name.startswith("file://"):
        return name
    from urllib.request import url2pathname

    return url2pathname(name.removeprefix("file://"))
