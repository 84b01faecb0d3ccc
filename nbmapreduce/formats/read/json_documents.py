"""JSON documents of any size: the items of an array, with the values that `json.load` gives."""

import codecs
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.files.hive import folder_columns
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader, whole
from nbmapreduce.formats.files.streams import is_cuttable
from nbmapreduce.formats.read.blocks import parsed_limit, too_long, undecodable, without_bom
from nbmapreduce.formats.read.documents import NumberedOrigin, chunks_of
from nbmapreduce.formats.read.jsonl import (
    DEPTH_LIMIT,
    NOT_BRACKETS,
    TOO_LONG_REMEDY,
    add_folder_columns,
    is_too_deep,
)
from nbmapreduce.records.batch import Batch, Rows
from nbmapreduce.records.ports import JobServices, Reading

CUT_TOKEN = 16  # a number, word or escape that the window cuts is misread within this of the cut
_SPACE = re.compile(r"[ \t\r\n]*")
_OPENING = re.compile(r'\{\s*"[^"]{0,40}"|\[|')
_ARRAYS_REMEDY = (
    "For each line as a record, use read_jsonl, on files named .jsonl. If every document is an "
    "array, items=[] gives the items of them all"
)
_raw_decode = json.JSONDecoder().raw_decode


@dataclasses.dataclass(frozen=True)
class JsonDocuments(Reader):
    encoding: str
    keys: tuple[str, ...] | None  # that lead to the array in each document
    several_files: bool = False

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        extras = folder_columns(files)
        reader = dataclasses.replace(self, several_files=len(files) > 1)
        return reader, [whole(file)._replace(detail=extras[file.location]) for file in files]

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for piece in pieces:
            file, count = piece.file, 0
            window = _Window(file, self.encoding, chunks_of(piece, self.encoding, reading))
            for records in filter(None, self._records(file, window)):
                add_folder_columns(records, piece.detail)
                numbers = range(count + 1, count + 1 + len(records))
                yield Rows(records).at(NumberedOrigin.of(file, "item", numbers))
                count += len(records)

    def _records(self, file: InputFile, window: "_Window") -> Iterator[list[Any]]:
        """An array is never a record, or a file's meaning would depend on how many it has."""
        if self.keys is not None:
            while window.peek():
                yield from _items_at(window, self.keys)
            return
        if window.peek() == "[":
            if self.several_files and file.format_suffix in (".jsonl", ".ndjson"):
                raise window.error(f"this line of JSON Lines is an array. {_ARRAYS_REMEDY}")
            yield from window.items()
            if window.peek():
                raise window.error(f"more follows the array. {_ARRAYS_REMEDY}")
        while window.peek():
            yield window.documents()


def _items_at(window: "_Window", keys: Sequence[str]) -> Iterator[list[Any]]:
    if not keys:
        if window.peek() != "[":
            raise window.error("what items= names is not an array")
        yield from window.items()
        return
    if window.peek() != "{":
        raise window.error(f"items= asks for {keys[0]!r}, but this is not an object")
    seen: dict[str, None] = {}
    for key in window.keys():  # noqa: SIM118
        if key != keys[0]:
            window.skip()
        elif key in seen:
            raise window.error(f"the key {key!r} is there twice")
        else:
            yield from _items_at(window, keys[1:])
        if len(seen) < 20 or key == keys[0]:
            seen[key] = None
    if keys[0] not in seen:
        raise window.error(f"items= asks for {keys[0]!r}, but the object has {list(seen)}")


class _Window:
    """A stretch of a file's text, which moves on as it is parsed. `json` parses each value."""

    def __init__(self, file: InputFile, encoding: str, chunks: Iterator[bytes]) -> None:
        self._file, self._encoding = file, encoding
        first = without_bom(next(chunks, b""), file, encoding)
        self._chunks = itertools.chain([first], chunks)
        stream_encoding = encoding if is_cuttable(encoding) else "utf-8"
        self._decoder = codecs.getincrementaldecoder(stream_encoding)()
        self._text, self._at = "", 0
        self._lines_before = self._columns_before = 0
        self._ended = False

    def _extend(self) -> bool:
        """Drops what is parsed, and at least doubles the rest. False at the end of the file."""
        if self._ended:
            return False
        self._lines_before, self._columns_before = self._place(self._at)
        parts, self._at = [self._text[self._at :]], 0
        wanted, limit = len(parts[0]), parsed_limit()
        if wanted > limit:
            where = f"{self._file.path}, line {self._lines_before + 1}"
            raise too_long(where, TOO_LONG_REMEDY, limit)
        wanted = min(wanted, limit - wanted)
        while wanted >= 0 and not self._ended:
            chunk = next(self._chunks, None)
            self._ended = chunk is None
            try:
                parts.append(self._decoder.decode(chunk or b"", self._ended))
            except UnicodeDecodeError as error:
                lines = "".join(parts).count("\n") + error.object.count(b"\n", 0, error.start)
                where = f"{self._file.path}, line {self._lines_before + lines + 1}"
                raise undecodable(where, self._encoding, can_skip=False) from None
            wanted -= len(parts[-1])
        self._text = "".join(parts)
        return True

    def _place(self, at: int) -> tuple[int, int]:
        line_end = self._text.rfind("\n", 0, at)
        if line_end < 0:
            return self._lines_before, self._columns_before + at
        return self._lines_before + self._text.count("\n", 0, at), at - line_end - 1

    def error(self, problem: str, at: int | None = None) -> InputError:
        line, column = self._place(self._at if at is None else at)
        return InputError(f"{self._file.path}, line {line + 1}, column {column + 1}: {problem}.")

    def _not_json(self, why: object, at: int | None = None) -> InputError:
        return self.error(f"this is not JSON ({why}). Correct the file, or get it again", at)

    def _after_space(self, at: int) -> int:
        return _SPACE.match(self._text, at).end()  # type: ignore[union-attr]

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self._at = self._after_space(self._at)
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _expect(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self._not_json(f"Expecting {' or '.join(map(repr, marks))}")
        self._at += 1
        return mark

    def _value(self) -> Any:
        self.peek()
        while True:
            sure = len(self._text) + 1 if self._ended else len(self._text) - CUT_TOKEN
            try:
                value, end = _raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if self._ended or (error.pos < sure and not error.msg.startswith("Unterminated")):
                    raise self._not_json(error.msg, error.pos) from None
            except ValueError as error:  # an integer of thousands of digits
                raise self._not_json(error) from None
            except RecursionError:
                raise self._too_deep() from None
            else:
                if end < sure:
                    if end - self._at > DEPTH_LIMIT and is_too_deep(self._text[self._at : end]):
                        raise self._too_deep()
                    self._at = end
                    return value
            self._extend()

    def _too_deep(self) -> InputError:
        return self.error(f"the JSON is nested deeper than the limit of {DEPTH_LIMIT} levels")

    def documents(self) -> list[Any]:
        """Those that begin in this window."""
        text, values = self._text, []
        while (mark := self.peek()) and self._text is text:
            if mark == "[":
                raise self.error(f"this array follows another document. {_ARRAYS_REMEDY}")
            values.append(self._value())
        return values

    def items(self) -> Iterator[list[Any]]:
        """The items of the array that begins here, a window at a time."""
        self._expect("[")
        if self.peek() == "]":
            self._at += 1
            return
        values: list[Any] = []
        tried = None
        while True:
            values.append(self._value())
            text, end = self._text, self._at
            if self._expect(",]") == "]":
                yield values
                return
            if text is self._text and text is not tried:
                tried = text
                yield values + self._many_items(end)
                values = []
            elif text is not self._text:
                yield values
                values = []

    def _many_items(self, last_end: int) -> list[Any]:
        """Most of the window's items in one call, or none.

        What lay between the last two items is looked for at the window's end. That is a guess, but
        it is checked: the text up to there parses as an array only if an item ends there.
        """
        text = self._text
        opening = _OPENING.match(text, self._after_space(self._at))
        joint = text[last_end : opening.end() if opening else self._at]
        closing = text[last_end - 1] if text[last_end - 1] in '}]"' else ""
        cut = text.rfind(closing + joint, self._at)
        if cut <= self._at:
            return []
        cut += len(closing)
        array = f"[{text[self._at : cut]}]"
        try:
            data = array.encode()
            values: list[Any] = msgspec.json.decode(data)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return []
        brackets = np.frombuffer(data.translate(None, NOT_BRACKETS), np.int8)
        depths = np.cumsum((brackets & 2) - 1, dtype=np.int32)  # only [ and { have that bit
        if not values or (depths.max() > DEPTH_LIMIT and is_too_deep(array)):
            return []
        self._at = text.index(",", cut) + 1
        return values

    def keys(self) -> Iterator[str]:
        """The keys of the object that begins here. The caller parses the value of each."""
        self._expect("{")
        if self.peek() == "}":
            self._at += 1
            return
        while True:
            if self.peek() != '"':
                raise self._not_json("Expecting property name enclosed in double quotes")
            key = self._value()
            self._expect(":")
            yield key
            if self._expect(",}") == "}":
                return

    def skip(self, depth: int = 0) -> None:
        """Passes over a value that may be too large to hold."""
        if self.peek() == "[":
            for _ in self.items():
                pass
        elif self.peek() == "{" and depth < DEPTH_LIMIT:
            for _ in self.keys():
                self.skip(depth + 1)
        else:
            self._value()
