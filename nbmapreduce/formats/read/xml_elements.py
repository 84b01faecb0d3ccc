"""XML files of any size: an ElementTree element for each occurrence of a tag."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers import expat

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.signatures import refuse_binary
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader, whole
from nbmapreduce.formats.read.blocks import parsed_limit, too_long
from nbmapreduce.formats.read.documents import NumberedOrigin, chunks_of
from nbmapreduce.formats.read.xml_prolog import with_checked_prolog
from nbmapreduce.records.batch import Batch, Rows
from nbmapreduce.records.ports import JobServices, Reading

_tag = attrgetter("tag")


@dataclasses.dataclass(frozen=True)
class XmlElements(Reader):
    tag: str | None  # None for the root's children

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        return self, list(map(whole, files))

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for piece in pieces:
            file, count, tree = piece.file, 0, _GrowingTree(self.tag)
            # Asking for UTF-8 leaves the bytes alone: the file declares its own encoding.
            for elements in _elements(file, chunks_of(piece, "utf-8", reading), tree):
                numbers = range(count + 1, count + 1 + len(elements))
                yield Rows(elements).at(NumberedOrigin.of(file, "element", numbers))
                count += len(elements)
            if not count and len(tree.tags) > 1:
                names = sorted({tag.rpartition("}")[2] for tag in tree.tags})[:30]
                problem = f"{file.path} has no <{self.tag}> element. It has {', '.join(names)}."
                reading.bad_record(InputError(problem), file.path, file.path)


def _elements(
    file: InputFile, chunks: Iterator[bytes], tree: "_GrowingTree"
) -> Iterator[list[Element]]:
    if not (first := next(chunks, b"")):
        return
    refuse_binary(first, file.path)
    parser = XMLParser(target=tree.builder)
    held, limit = 0, parsed_limit()
    try:
        chunks = with_checked_prolog(file, itertools.chain([first], chunks))
        for chunk in itertools.chain(chunks, [b""]):
            with collector_paused():
                parser.feed(chunk) if chunk else parser.close()
            elements, has_dropped = tree.take(has_ended=not chunk)
            if elements:
                yield elements
            held = 0 if has_dropped else held + len(chunk)
            if held > limit:
                raise too_long(file.path, "Give the tag of a smaller element inside it.", limit)
    except InputError:
        raise
    except (ParseError, expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{file.path} is not well-formed XML, in UTF-8, UTF-16 or an encoding of one byte that "
            f"it declares: {error}. Correct the file, or get it again."
        ) from None


class _GrowingTree:
    """The tree that the parser is building, from which finished elements are taken.

    Only the last child of an element can be unfinished. Going by that, in place of the parser's
    events, spares a step in Python for every element.
    """

    def __init__(self, tag: str | None) -> None:
        self._tag = tag
        self.builder = TreeBuilder()
        self._top = self.builder.start("", {})  # the root will be its child
        self.tags: set[str] = set()

    def _is_wanted(self, tag: str) -> bool:
        return tag == self._tag or tag.endswith(f"}}{self._tag}")

    def take(self, has_ended: bool) -> tuple[list[Element], bool]:
        """The wanted elements that are finished, and whether anything has left the tree."""
        finished, parent = Element(""), self._top
        if self._tag is None and len(parent):
            parent = parent[0]
        while len(parent):
            stop = len(parent) if has_ended else -1
            finished.extend(parent[:stop])
            del parent[:stop]
            if has_ended or self._tag is None or self._is_wanted((parent := parent[0]).tag):
                break
        elements = list(finished) if self._tag is None else self._wanted_in(finished)
        for element in elements:
            element.tail = None
        return elements, len(finished) > 0

    def _wanted_in(self, finished: Element) -> list[Element]:
        tags = set(map(_tag, finished.iter())) - {""}
        if len(self.tags) < 1000:
            self.tags |= tags
        wanted = set(filter(self._is_wanted, tags))
        if len(wanted) != 1:
            elements = [e for e in finished.iter() if e.tag in wanted] if wanted else []
        else:
            elements = list(finished.iter(*wanted))
        if elements == finished[:]:
            return elements
        # A record may be changed, so one that lies inside another is given as a copy.
        inner = {id(e) for outer in elements for e in outer.iter() if e is not outer}
        return [copy.deepcopy(e) if id(e) in inner else e for e in elements]
