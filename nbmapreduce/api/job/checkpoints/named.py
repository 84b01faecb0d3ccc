"""The files and folders that a plan's strings name. A compiled library may read those unheard."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence

from nbmapreduce.settings.step import Declared

_WORD = re.compile(r"""[^\s'"(),;=]+""")  # as a path in an SQL query is


def named_by(functions: Sequence[Declared]) -> tuple[set[str], set[str]]:
    """Files, and folders for whose files there is no name, as the functions would spell them."""
    if not any(function.settings.unaudited.reads_unheard for function in functions):
        return set(), set()
    texts = {text for function in functions for text in function.settings.unaudited.paths}
    texts |= {
        word for text in texts for word in _WORD.findall(text) if os.sep in word or "." in word
    }
    files = set(filter(os.path.isfile, texts))
    folders = set()
    for folder in filter(_is_narrow, set(map(_folder_in, texts - files))):
        inside = {path for text in texts if os.path.isfile(path := os.path.join(folder, text))}
        files |= inside
        if inside <= texts:
            folders.add(folder)
    return files, folders


def _folder_in(text: str) -> str:
    """The text may be the start of a path, a pattern or a template."""
    return text if os.path.isdir(text) else os.path.dirname(re.split(r"[*?{%]", text)[0])


def _is_narrow(folder: str) -> bool:
    """Strings such as "." and "/" name places where files come and go all the time."""
    whole = os.path.join(os.path.abspath(folder), "")
    busy = (os.path.join(path, "") for path in (os.getcwd(), tempfile.gettempdir()))
    return os.path.isdir(folder) and not any(path.startswith(whole) for path in busy)


def files_under(folder: str, ignored: Collection[str]) -> Iterator[str]:
    """In a fixed order, without hidden ones."""

    def wanted(parent: str, names: Iterable[str]) -> list[str]:
        shown = (name for name in names if not name.startswith((".", "__pycache__")))
        return sorted(name for name in shown if os.path.join(parent, name) not in ignored)

    for parent, folders, files in os.walk(os.path.abspath(folder)):
        folders[:] = wanted(parent, folders)
        yield from (os.path.join(parent, name) for name in wanted(parent, files))
