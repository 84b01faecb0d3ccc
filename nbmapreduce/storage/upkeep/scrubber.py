"""Finds silent damage by reading every copy through, again and again, at a gentle rate."""

import dataclasses

from nbmapreduce.core.sizes import MB
from nbmapreduce.storage.upkeep.survey import Survey
from nbmapreduce.storage.volumes.volume import Entry

BYTES_PER_SECOND = 4 * MB  # a laptop does not notice, and 10 GB of copies take under an hour
REST_SECONDS = 5.0  # between two readings of one copy, however small the store
MAX_SAVED_BYTES = 64 * MB  # keeps a pass short after a long pause


@dataclasses.dataclass
class _Seen:
    entry: Entry
    checked: float
    damaged: bool = False


class Scrubber:
    def __init__(self, now: float) -> None:
        self._seen: dict[tuple[str, str], _Seen] = {}  # by handle and volume name
        self._allowance = 0.0
        self._last = now

    def scrub(self, survey: Survey, suspects: set[tuple[str, str]], now: float) -> None:
        """Mark damaged copies in `survey`. Suspects and files that changed are read at once."""
        earned = (now - self._last) * BYTES_PER_SECOND
        self._allowance, self._last = min(self._allowance + earned, MAX_SAVED_BYTES), now
        copies = {
            (handle, volume.name): (volume, entry)
            for handle in survey.chunks
            for volume, entry in survey.copies.get(handle, {}).items()
        }
        self._seen = {
            key: self._seen.get(key) or _Seen(entry, now) for key, (_, entry) in copies.items()
        }
        for key, seen in sorted(self._seen.items(), key=lambda item: item[1].checked):
            volume, entry = copies[key]
            due = self._allowance > 0 and now - seen.checked >= REST_SECONDS
            if due or key in suspects or entry != seen.entry:
                self._allowance -= entry.size * due
                survey.verify(key[0], volume)
                self._seen[key] = _Seen(entry, now, key in survey.damaged)
            elif seen.damaged:
                survey.damaged.add(key)
