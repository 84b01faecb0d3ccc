"""The volumes that answer, for the length of one operation."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.redaction import redacted, without_secrets
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import FORMAT_MARK, FORMAT_VERSION, NewerFormat
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import FORMAT, Entry, Volume

if TYPE_CHECKING:
    from typing_extensions import Buffer


class ReachableVolumes:
    """A volume that fails once counts as offline from then on. A newer format is refused."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.volumes = storage.volumes()
        self.failures = {
            volume.name: f"its worker {volume.info.worker} is gone"
            for volume in self.volumes
            if volume.info.state == "offline"
        }
        self._refusing: set[str] = set()  # those of them that answered, with an error
        self._marked: set[Volume] = set()
        for volume, entry in self.entries(FORMAT):
            stated = entry.name.removeprefix(f"{FORMAT}/")
            if stated.isdecimal() and int(stated) > FORMAT_VERSION:
                raise NewerFormat(f"The volume {without_secrets(volume.info.folder)}", int(stated))
            if entry.name == FORMAT_MARK:
                self._marked.add(volume)

    @property
    def location(self) -> str:
        """For people."""
        return without_secrets(self.storage.location)

    @property
    def online(self) -> list[Volume]:
        return [volume for volume in self.volumes if volume.name not in self.failures]

    @property
    def writable(self) -> list[Volume]:
        return [volume for volume in self.online if volume.info.state != "draining"]

    @property
    def is_whole(self) -> bool:
        """Whether there are volumes, and all have answered so far."""
        return bool(self.volumes) and not self.failures

    def volume_infos(self) -> list[VolumeInfo]:
        """For people."""
        return [
            replace(
                volume.info,
                folder=without_secrets(volume.info.folder),
                state="offline" if volume.name in self.failures else volume.info.state,
            )
            for volume in self.volumes
        ]

    @contextlib.contextmanager
    def trying(self, volume: Volume) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failures[volume.name] = str(error)
            if not isinstance(error, ConnectionError | TimeoutError):
                self._refusing.add(volume.name)

    def note_if_silent(self, volume: Volume, error: OSError) -> None:
        """So that a paused worker costs one timeout, not one for each of its chunks."""
        if isinstance(error, ConnectionError | TimeoutError):
            self.failures[volume.name] = str(error)

    def entries(self, folder: str) -> list[tuple[Volume, Entry]]:
        found: list[tuple[Volume, Entry]] = []
        for volume in self.online:
            with self.trying(volume):
                found += [(volume, entry) for entry in volume.entries(folder)]
        return found

    def read(self, volume: Volume, name: str) -> "Buffer | None":
        with self.trying(volume), contextlib.suppress(FileNotFoundError):
            return volume.read(name)
        return None

    def mark_format(self) -> None:
        for volume in self.online:
            if volume not in self._marked:
                with self.trying(volume):
                    volume.replace(FORMAT_MARK, b"")
                    self._marked.add(volume)

    def write_everywhere(self, name: str, data: bytes) -> None:
        self.mark_format()
        for volume in self.online:
            with self.trying(volume):
                volume.replace(name, data)
        self.require_any("written to")

    def delete_everywhere(self, name: str) -> None:
        for volume in self.online:
            with contextlib.suppress(OSError):
                volume.delete(name)

    def require_any(self, verb: str) -> None:
        if not self.online:
            raise StoreError(f"The store at {self.location} cannot be {verb}. {self.why_offline()}")

    def why_offline(self) -> str:
        if not self.volumes:
            return "No worker has a volume: start one with `nbmapreduce worker --volume DIR`."
        reasons = " ".join(f"Volume {name}: {why}." for name, why in self.failures.items())
        reasons = redacted(reasons, self.storage.location)
        silent = self.failures.keys() - self._refusing
        if any(v.info.worker for v in self.volumes if v.name in silent):
            return f"{reasons} cluster.add_worker() or a restart brings volumes back."
        if self._refusing:
            return f"{reasons} Check that it is writable and has room, or choose another store=."
        return reasons
