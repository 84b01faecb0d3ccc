"""The master's thread that scrubs, heals and collects. The workers do the reading and copying."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from nbmapreduce.cluster.transport.addresses import VolumeAddress
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.settings import RESTING_PACE
from nbmapreduce.cluster.transport.volumes import WorkerVolume
from nbmapreduce.core.errors import MapReduceError, StoreError
from nbmapreduce.core.redaction import without_secrets
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Manifest, TagFile, tag_folder
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.status import Repair, StoreStatus
from nbmapreduce.storage.tags.history import (
    History,
    histories,
    made_whole,
    read_stored,
    recent_history,
)
from nbmapreduce.storage.tags.leases import StatedView
from nbmapreduce.storage.upkeep.repair import collect_garbage, heal
from nbmapreduce.storage.upkeep.report import status_of
from nbmapreduce.storage.upkeep.scrubber import Scrubber
from nbmapreduce.storage.upkeep.survey import Survey, list_copies, take_survey
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import TAGS, Entry, Volume, is_name

REST_SECONDS = 1.0  # between passes, unless something happens
REST_FACTOR = 100  # times the processor time of a pass, so a large store costs 1% of a core
SETTLE_SECONDS = 0.2  # so that a burst of changes makes one pass
REDRAW_SECONDS = 0.5
REPAIRS_SHOWN = 12

log = logging.getLogger(__name__)


_DELETED = Manifest("")


class SeenTag(NamedTuple):
    history: History
    latest: Manifest
    stored: Manifest  # the same version, as it is in its file


class Sighting(NamedTuple):
    """What one look at the volumes found, for the master's tables."""

    copies: dict[str, dict[Volume, Entry]]  # by handle
    tags: dict[str, SeenTag]  # by folder
    whole: bool  # every volume answered, and these are all of the tags
    all_copies: bool = True  # or only those of the chunks that one version added


class MasterStorage(Storage):
    def __init__(
        self, location: str, replicas: int, addresses: Callable[[], list[VolumeAddress]], http: Http
    ) -> None:
        self.location, self.replicas = location, replicas
        self._addresses, self._http = addresses, http

    def volumes(self) -> list[Volume]:
        return [WorkerVolume(address, self._http) for address in self._addresses()]


class Keeper:
    def __init__(
        self,
        storage: Storage,
        volume_infos: list[VolumeInfo],
        sighted: Callable[[Sighting, float], None],
    ) -> None:
        """After each pass, `sighted` gets what it found and when it began."""
        self._storage, self._sighted = storage, sighted
        self.view = StatedView(storage)
        self._scrubber = Scrubber(time.monotonic())
        self._suspects: deque[tuple[str, str]] = deque()
        self._repairs: deque[Repair] = deque(maxlen=REPAIRS_SHOWN)
        self._woken = threading.Event()
        self._drawn = 0.0
        self._resting = False
        location = without_secrets(storage.location)
        self.status = StoreStatus(location, volume_infos)  # as of the last pass
        self.wake()
        threading.Thread(target=self._run, name="storage keeper", daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def set_resting(self, resting: bool) -> None:
        was_resting, self._resting = self._resting, resting
        if was_resting and not resting:
            self.wake()

    def suspect(self, handle: str, volume: str) -> None:
        self._suspects.append((handle, volume))
        self.wake()

    def fresh_status(self) -> StoreStatus:
        """It reads the volumes, so it is not for the event loop."""
        last, survey = self.status, take_survey(self._storage)
        survey.damaged.update((row.handle, name) for row in last.chunks for name in row.damaged)
        return status_of(survey, last.repairs)

    def look(self, tag: str, file: str) -> Sighting:
        """At one tag and its newest chunks, or with "" at everything. Not for the event loop."""
        reach = ReachableVolumes(self._storage)
        if not tag:
            found = histories(reach, TAGS)
        elif is_name(file) and (new := TagFile.parse(file)):
            found = {new.folder: History({new: reach.online})}
        else:
            found = {tag_folder(tag): recent_history(reach, tag_folder(tag))}
        tags = {}
        for folder, history in found.items():
            with contextlib.suppress(StoreError):
                if history.exists:
                    stored = read_stored(reach, history, history.latest, folder)
                    tags[folder] = SeenTag(history, made_whole(reach, stored), stored)
                elif history.deleted:
                    tags[folder] = SeenTag(history, _DELETED, _DELETED)
        if not tag:
            return Sighting(list_copies(reach), tags, reach.is_whole)
        added = [chunk for seen in tags.values() for chunk in seen.stored.all_chunks]
        return Sighting(list_copies(reach, added), tags, whole=False, all_copies=False)

    def _run(self) -> None:
        rest = REST_SECONDS
        while True:
            if self._woken.wait(rest * (RESTING_PACE if self._resting else 1)):
                time.sleep(max(SETTLE_SECONDS, rest / 10))
            self._woken.clear()
            started = time.thread_time()
            try:
                self._pass()
            except MapReduceError as error:
                self.status = replace(self.status, manifest_problems=[str(error)])
            except Exception:
                log.exception("A pass over the store failed; the next starts afresh")
            rest = max(REST_SECONDS, REST_FACTOR * (time.thread_time() - started))

    def _pass(self) -> None:
        began = time.monotonic()
        suspects = {self._suspects.popleft() for _ in range(len(self._suspects))}
        survey = take_survey(self._storage)
        if survey.histories:
            self.view.state()
        elif survey.reach.is_whole:  # a lease's renewal must not bring a removed store back
            self.view.withdraw()
        self._scrubber.scrub(survey, suspects, began)
        self._draw(survey)

        def tell(repair: Repair) -> None:
            self._repairs.append(repair)
            self.wake()
            if time.monotonic() - self._drawn > REDRAW_SECONDS:
                self._draw(survey)

        heal(survey, tell)
        collect_garbage(survey, tell)
        if self._woken.is_set():
            self._draw(survey)
        self._sighted(_sighting(survey), began)

    def _draw(self, survey: Survey) -> None:
        self.status, self._drawn = status_of(survey, self._repairs), time.monotonic()


def _sighting(survey: Survey) -> Sighting:
    latest = {tag_folder(kept.tag): kept for kept in survey.kept}
    tags = {}
    for folder, history in survey.histories.items():
        if history.deleted or folder in latest:
            stored = latest.get(folder, _DELETED)
            with contextlib.suppress(StoreError):
                tags[folder] = SeenTag(history, made_whole(survey.reach, stored), stored)
    return Sighting(survey.copies, tags, survey.reach.is_whole)
