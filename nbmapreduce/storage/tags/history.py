"""A tag's history, as the files in its folder on all volumes tell it together."""

import dataclasses
from collections import defaultdict

from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.manifest import Manifest, TagFile, unseal
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.volumes.volume import Volume


class Vanished(StoreError):
    """A manifest was pruned or deleted between the listing and the reading."""


@dataclasses.dataclass
class History:
    holders: dict[TagFile, list[Volume]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        files = sorted(self.holders)
        self._marks = [file for file in files if file.kind != "manifest"]
        self.generation = files[-1].generation if files else 0
        self.current = [
            file for file in files if file.generation == self.generation and not self.ending(file)
        ]
        self.versions = {file.version: file for file in self.current if file.kind == "manifest"}
        self.deleted = any(file.kind == "deleted" for file in self.current)
        # A pruning mark names a version too, so that the loss of its manifest is noticed.
        self.latest = max((file.version for file in self.current), default=0)

    @property
    def exists(self) -> bool:
        return bool(self.current) and not self.deleted

    def ending(self, file: TagFile) -> TagFile | None:
        """The first mark that made a file obsolete."""
        return next((mark for mark in self._marks if mark.ends(file)), None)


def histories(reach: ReachableVolumes, folder: str) -> dict[str, History]:
    """Of each tag folder at or under `folder`."""
    holders: dict[str, dict[TagFile, list[Volume]]] = defaultdict(lambda: defaultdict(list))
    for volume, entry in reach.entries(folder):
        if file := TagFile.parse(entry.name):
            holders[file.folder][file].append(volume)
    return {name: History(dict(files)) for name, files in holders.items()}


def read_copies(
    reach: ReachableVolumes, history: History, file: TagFile
) -> dict[Volume, Manifest | None]:
    """What each volume's copy of a manifest says. None is a damaged copy."""
    found = {volume: reach.read(volume, file.name) for volume in history.holders[file]}
    copies = {volume: data for volume, data in found.items() if data is not None}
    return dict(zip(copies, unseal(copies.values(), file.name), strict=True))


def newest(copies: dict[Volume, Manifest | None]) -> Manifest | None:
    """Sound copies differ only if two writers had no volume in common."""
    sound = [manifest for manifest in copies.values() if manifest is not None]
    return max(sound, key=lambda manifest: (manifest.created, manifest.id), default=None)


def read_manifest(reach: ReachableVolumes, history: History, version: int, tag: str) -> Manifest:
    file = history.versions.get(version)
    copies = read_copies(reach, history, file) if file else {}
    if not copies:
        raise Vanished(
            f"The manifest of version {version} of the tag {tag!r} is on no volume that can be "
            f"reached. {reach.why_offline()}".rstrip()
        )
    manifest = newest(copies)
    if manifest is None:
        raise DamagedManifest(
            f"Every copy of the manifest of version {version} of the tag {tag!r} is damaged. Load "
            "an earlier version, or delete the tag and save it again."
        )
    return manifest


class DamagedManifest(StoreError):
    """No copy of a manifest is sound."""
