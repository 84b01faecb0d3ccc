"""The files that describe a tag: a manifest per version, and marks for pruning and deletion."""

import functools
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import xxhash
from msgspec import UNSET, Struct, UnsetType

from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.storage.volumes.volume import CHUNKS, FORMAT, TAGS, checksum

if TYPE_CHECKING:
    from typing_extensions import Buffer

FORMAT_VERSION = 2  # differs from 1 only in the manifests that extend another
FORMAT_MARK = f"{FORMAT}/1"
MAX_TAG_LENGTH = 200
_TAG = re.compile(r"\w[\w.@+=-]*(:\w[\w.@+=-]*)*")
_CHUNK_FILE = re.compile(rf"{CHUNKS}/([0-9a-f]{{16}})\.arrow")
_TAG_FILE = re.compile(rf"({TAGS}/[^/]+)/(\d+)\.(\d+)\.(?:json|(\d+)\.(pruned|deleted))")

Kind = Literal["records", "index", "checkpoint"]


class BadTagName(UsageError, StoreError):
    """Text that cannot name a tag."""


class NewerFormat(StoreError):
    def __init__(self, what: str, version: int) -> None:
        super().__init__(
            f"{what} has store format {version}, and this release of nbmapreduce reads formats up "
            f"to {FORMAT_VERSION}. Upgrade nbmapreduce to open it."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreError, self.args


class Chunk(Struct, frozen=True, omit_defaults=True):
    handle: str  # 64 random bits, in hex
    size: int
    checksum: str
    replicas: int
    records: int  # keys, in an index
    partition: int = 0
    buckets: tuple[int, ...] = ()  # of an index: the hash buckets whose keys are here

    @property
    def file(self) -> str:
        return chunk_file(self.handle)


class Definitions(Struct, frozen=True):
    """A chunk with the notebook classes and local modules that the records may need."""

    chunk: Chunk
    python: str  # such as "cpython-311": no other version can run their code


class Manifest(Struct, frozen=True):
    """One version of a tag."""

    tag: str
    generation: int = 0  # rises each time that the tag is made again after a deletion
    version: int = 0
    id: str = ""
    created: int = 0  # in milliseconds since 1970
    kind: Kind = "records"
    chunks: tuple[Chunk, ...] = ()
    definitions: tuple[Definitions, ...] = ()
    links: tuple[str, ...] = ()
    attrs: dict[str, Any] = {}
    extends: str | UnsetType = UNSET  # the id of the version before, whose chunks come first

    @property
    def format(self) -> int:
        return 2 if self.extends else 1

    @property
    def file(self) -> str:
        return f"{tag_folder(self.tag)}/{self.generation}.{self.version}.json"

    @property
    def base_file(self) -> str:
        return f"{tag_folder(self.tag)}/{self.generation}.{self.version - 1}.json"

    @property
    def all_chunks(self) -> list[Chunk]:
        return [*self.chunks, *(definitions.chunk for definitions in self.definitions)]

    @property
    def records(self) -> int:
        return sum(chunk.records for chunk in self.chunks)

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    def mark(self, kind: Literal["pruned", "deleted"]) -> str:
        """The empty file that ends the versions before this one, or else all of them."""
        return f"{self.file.removesuffix('json')}{max(milliseconds(), self.created)}.{kind}"


class _Envelope(Struct):
    format: int
    checksum: str
    manifest: msgspec.Raw


def seal(manifest: Manifest) -> bytes:
    body = msgspec.json.encode(manifest)
    digest = xxhash.xxh3_64_hexdigest(body, seed=manifest.format)
    return msgspec.json.encode(_Envelope(manifest.format, digest, msgspec.Raw(body)))


def unseal(copies: Iterable["Buffer"], file: str) -> list[Manifest | None]:
    """What each copy of a manifest says, or None for a damaged one."""
    decoded: dict[bytes, Manifest | None] = {}
    manifests = []
    newer = 0
    for data in map(bytes, copies):
        if data not in decoded:
            decoded[data] = None
            try:
                stated = msgspec.json.decode(data, type=_Stated).format
                newer = max(newer, stated if stated > FORMAT_VERSION else 0)
                decoded[data] = _unseal(data, file)
            except (msgspec.DecodeError, UnicodeDecodeError):
                pass
        manifests.append(decoded[data])
    # One flipped bit can raise the number in one copy, so a sound copy outvotes it.
    if newer and not any(manifests):
        raise NewerFormat(f"The manifest {file}", newer)
    return manifests


class _Stated(Struct):
    format: int


def _unseal(data: bytes, file: str) -> Manifest | None:
    envelope = msgspec.json.decode(data, type=_Envelope)
    if not 1 <= envelope.format <= FORMAT_VERSION:
        return None
    if envelope.checksum != xxhash.xxh3_64_hexdigest(envelope.manifest, seed=envelope.format):
        return None
    manifest = msgspec.json.decode(envelope.manifest, type=Manifest)
    return manifest if manifest.file == file else None


class TagFile(Struct, frozen=True, order=True):
    """What the name of a file in a tag's folder says."""

    folder: str
    generation: int
    version: int
    kind: str  # "manifest", "pruned" or "deleted"
    time: int
    name: str

    @staticmethod
    @functools.lru_cache(maxsize=1 << 15)
    def parse(name: str) -> "TagFile | None":
        match = _TAG_FILE.fullmatch(name)
        if match is None:
            return None
        folder, generation, version, moment, kind = match.groups()
        return TagFile(
            folder, int(generation), int(version), kind or "manifest", int(moment or 0), name
        )

    def ends(self, other: "TagFile") -> bool:
        """Whether this file makes `other` obsolete."""
        if self.generation != other.generation:
            return self.generation > other.generation
        if self.kind == "deleted":
            return other.kind != "deleted"
        return self.kind == "pruned" and other.kind != "deleted" and other.version < self.version


def check_tag(tag: object) -> str:
    if not (isinstance(tag, str) and len(tag) <= MAX_TAG_LENGTH and _TAG.fullmatch(tag)):
        shown = repr(tag)
        raise BadTagName(
            f"{shown[:80] + '...' * (len(shown) > 80)} cannot name a tag. A tag name is text such "
            f"as 'books:counts-2024.1': up to {MAX_TAG_LENGTH} letters, digits and _ . - @ + =, in "
            "parts that are joined by colons and that each start with a letter, a digit or _."
        )
    return tag


@functools.lru_cache(maxsize=1024)
def tag_folder(tag: str) -> str:
    """Readable, yet distinct on file systems that ignore case, and legal on Windows."""
    readable = re.sub(r"[^a-z0-9]+", "_", re.sub(r"[^\x00-\x7f]", "_", tag).lower())[:40]
    return f"{TAGS}/{readable}-{checksum(tag.encode())}"


def chunk_file(handle: str) -> str:
    return f"{CHUNKS}/{handle}.arrow"


def chunk_handle(file: str) -> str | None:
    match = _CHUNK_FILE.fullmatch(file)
    return match[1] if match else None


def milliseconds() -> int:
    return time.time_ns() // 1_000_000
