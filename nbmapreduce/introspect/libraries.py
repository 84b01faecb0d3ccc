"""Telling the code of installed libraries from the user's own, by where its file lies."""

import functools
import os
import site

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep  # nbmapreduce's own


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Whether a file or folder belongs to Python, to an installed package or to nbmapreduce."""
    if path.startswith("<"):  # no file: a cell, `exec`, or a module that is built into Python
        return path.startswith("<frozen")
    parts = path.split(os.sep)
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    return os.path.realpath(path).startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    import sysconfig  # most tasks never ask

    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), PACKAGE_FOLDER]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
