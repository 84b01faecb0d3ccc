"""What comes before an XML file's root: its entities are bounded, and its DTD is never fetched."""

import html.entities
import re
from collections.abc import Iterator
from typing import Any
from xml.parsers import expat

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.read.blocks import parsed_limit, too_long

LONGEST_ENTITY = 256  # characters. With no entity inside another, that bounds the expansion
_REFERENCE = re.compile(r"&(?!#|(?:amp|lt|gt|quot|apos);)")
# The DTDs of dumps such as DBLP's define the letters as HTML does.
_LETTERS = "".join(
    f'<!ENTITY {name} "&#{code};">'
    for name, code in html.entities.name2codepoint.items()
    if code > 127
)
_UTF16 = {
    b"\xff\xfe": "utf-16-le",
    b"<\0": "utf-16-le",
    b"\xfe\xff": "utf-16-be",
    b"\0<": "utf-16-be",
}
_DECLARATION = re.compile(
    r"(\ufeff|\xef\xbb\xbf|)(?:<\?xml\s(.*?)(?:standalone\s*=\s*.no.\s*)?\?>)?", re.DOTALL
)


def with_checked_prolog(file: InputFile, chunks: Iterator[bytes]) -> Iterator[bytes]:
    prolog, head = _Prolog(file), b""
    for chunk in chunks:
        prolog.check(chunk)
        head += chunk
        if prolog.has_ended:
            break
        if len(head) > parsed_limit():
            raise too_long(file.path, "Shorten what comes before its root.", parsed_limit())
    if (end := prolog.doctype_end) and prolog.needs_dtd:
        head = _standalone(head[:end]) + head[end:]
        _Prolog(file).check(head)  # what follows a parameter entity counts only now
    yield head
    yield from chunks


def _standalone(head: bytes) -> bytes:
    """The file up to the ">" of its DOCTYPE, with HTML's letters in place of its DTD.

    While a DTD is unread, expat drops unknown entities from attributes, and does not tell.
    """
    encoding = _UTF16.get(head[:2], "latin-1")

    def declaration(found: re.Match[str]) -> str:
        fields = found[2] or 'version="1.0"'
        return f'{found[1]}<?xml {fields} standalone="yes"?>'

    text = _DECLARATION.sub(declaration, head.decode(encoding), count=1)
    # The first declaration of a name counts, so the file's own come first.
    text, has_subset = re.subn(r"(?=\]\s*\Z)", _LETTERS, text)
    return (text if has_subset else f"{text} [{_LETTERS}]").encode(encoding)


class _Prolog:
    """Looks at the entities that a file declares, before the parser that would expand them."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self.has_ended = self.needs_dtd = False
        self.doctype_end = 0
        self._parser = expat.ParserCreate()
        self._parser.EntityDeclHandler = self._declared
        self._parser.NotStandaloneHandler = self._not_standalone
        self._parser.EndDoctypeDeclHandler = self._end_doctype
        self._parser.StartElementHandler = self._end

    def check(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), 4096):
            if self.has_ended:
                return
            self._parser.Parse(chunk[start : start + 4096])

    def _not_standalone(self) -> int:
        self.needs_dtd = True
        return 1  # go on

    def _end_doctype(self) -> None:
        self.doctype_end = self._parser.CurrentByteIndex

    def _end(self, *_: Any) -> None:
        self.has_ended = True

    def _declared(self, name: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        # One with no value is external. The parser does not fetch it, and fails where it is used.
        if value is None or is_parameter:
            return
        if len(value) > LONGEST_ENTITY or _REFERENCE.search(value):
            raise InputError(
                f"{self._file.path} declares the entity {name!r}, which holds another or is over "
                f"{LONGEST_ENTITY} characters, so it could fill the memory. If you trust the "
                "file, expand its entities first, as with xmllint --noent."
            )
