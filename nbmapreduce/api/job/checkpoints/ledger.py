"""What a checkpoint holds, and what that was made from. Code and values are only digests here."""

import base64
import pickle
from typing import Any

import msgspec
from msgspec import Struct

from nbmapreduce.core.seams.events import Tally
from nbmapreduce.core.seams.tasks import Skipped
from nbmapreduce.storage.manifest import Chunk, Manifest

ATTRIBUTE = "ledger"
VERSION = 1  # a ledger of another version is taken for an empty one


class Counted(Struct, frozen=True, omit_defaults=True):
    """Counters and skipped records. Each skip names its allowance by the steps that it covers."""

    counters: str = ""  # pickled, since JSON has no large integer and no NaN
    skipped: list[Skipped] = []

    @classmethod
    def of(cls, tallies: list[Tally], allowances: dict[str, str]) -> "Counted":
        counters = [tally.counters for tally in tallies if tally.counters]
        skipped = [
            msgspec.structs.replace(skip, allowance=allowances.get(skip.allowance, ""))
            for tally in tallies
            for skip in tally.skipped
        ]
        return cls(base64.b64encode(pickle.dumps(counters)).decode() if counters else "", skipped)

    def totals(self) -> dict[str, int | float]:
        totals: dict[str, int | float] = {}
        for counters in pickle.loads(base64.b64decode(self.counters)) if self.counters else ():
            for name, amount in counters.items():
                totals[name] = totals.get(name, 0) + amount
        return totals


class Partition(Struct, frozen=True, omit_defaults=True):
    code: str  # the fingerprint of the code and settings that made it
    position: int
    chunks: list[Chunk]
    classes: list[str] = []  # the tokens of its records' classes
    counted: Counted = Counted()


class Ledger(Struct, omit_defaults=True):
    version: int
    partitions: dict[str, Partition] = {}  # by the fingerprint of their input
    total: int = 0  # how many partitions the whole has
    parts: list[tuple[str, str]] = []  # of the latest fingerprint, to say which has changed
    dependencies: dict[str, str] = {}  # see `Dependencies`
    contents: dict[str, tuple[str, str]] = {}  # see `Contents`
    layouts: list[tuple[int, int]] = []  # how each source's files were first cut and packed
    shared: Counted = Counted()  # by the tasks before a shuffle, which all partitions need

    @classmethod
    def of(cls, manifest: Manifest | None) -> "Ledger":
        stored: Any = manifest.attrs.get(ATTRIBUTE) if manifest else None
        if not isinstance(stored, dict) or stored.get("version") != VERSION:
            return cls(VERSION)
        return msgspec.convert(stored, cls)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        return tuple(chunk for each in self.partitions.values() for chunk in each.chunks)

    def written_into(self, base: Manifest) -> Manifest:
        attrs = base.attrs | {ATTRIBUTE: msgspec.json.decode(msgspec.json.encode(self))}
        return msgspec.structs.replace(
            base, id="", kind="checkpoint", chunks=self.chunks, attrs=attrs
        )
