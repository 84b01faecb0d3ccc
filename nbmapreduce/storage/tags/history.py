"""A tag's history, as the files in its folder on all volumes tell it together."""

import dataclasses
import functools
from collections import defaultdict

from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.manifest import Manifest, TagFile, unseal
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.chains import whole
from nbmapreduce.storage.volumes.volume import TAGS, Volume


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


def recent_history(reach: ReachableVolumes, folder: str, also: str = "") -> History:
    """Of one tag, leaving out every manifest but the newest and the file `also`."""
    listings: dict[Volume, set[str]] = {}
    for volume in reach.online:
        with reach.trying(volume):
            listings[volume] = set(volume.names(folder))
    names = set[str]().union(*listings.values())
    last = max(names, key=_manifest_number, default="")
    chosen = {last, also.rpartition("/")[2], *(name for name in names if name[-5:] != ".json")}
    return History(
        {
            file: [volume for volume, held in listings.items() if name in held]
            for name in chosen & names
            if (file := TagFile.parse(f"{folder}/{name}"))
        }
    )


@functools.lru_cache(maxsize=1 << 15)
def _manifest_number(name: str) -> tuple[int, ...]:
    file = TagFile.parse(f"{TAGS}/any/{name}")
    return (file.generation, file.version) if file and file.kind == "manifest" else ()


def read_copies(
    reach: ReachableVolumes, history: History, file: TagFile
) -> dict[Volume, Manifest | None]:
    """What each volume's copy of a manifest says. None is a damaged copy."""
    found = {volume: reach.read(volume, file.name) for volume in history.holders[file]}
    copies = {volume: data for volume, data in found.items() if data is not None}
    return dict(zip(copies, unseal(copies.values(), file.name), strict=True))


def newest(copies: dict[Volume, Manifest | None]) -> Manifest | None:
    """Sound copies differ if two writers had no volume in common, or one copy was made whole."""
    sound = [manifest for manifest in copies.values() if manifest is not None]
    return max(sound, key=lambda m: (m.created, m.id, not m.extends), default=None)


def read_manifest(reach: ReachableVolumes, history: History, version: int, tag: str) -> Manifest:
    return made_whole(reach, read_stored(reach, history, version, tag))


def made_whole(reach: ReachableVolumes, stored: Manifest) -> Manifest:
    return whole(stored, functools.partial(_read_base, reach))


def _read_base(reach: ReachableVolumes, manifest: Manifest) -> Manifest:
    name = manifest.base_file
    found = filter(None, (reach.read(volume, name) for volume in reach.online))
    sound = [base for base in unseal(found, name) if base and base.id == manifest.extends]
    if sound:
        return min(sound, key=lambda base: base.format)
    file = TagFile.parse(name)
    if file and recent_history(reach, file.folder).ending(file):
        raise Vanished(f"The tag {manifest.tag!r} was pruned or deleted while it was being read.")
    raise DamagedManifest(manifest.tag, manifest.version - 1)


def read_stored(reach: ReachableVolumes, history: History, version: int, tag: str) -> Manifest:
    """As it is in its file, where it may extend another."""
    file = history.versions.get(version)
    copies = read_copies(reach, history, file) if file else {}
    if not copies:
        raise Vanished(
            f"The manifest of version {version} of the tag {tag!r} is on no volume that can be "
            f"reached. {reach.why_offline()}".rstrip()
        )
    manifest = newest(copies)
    if manifest is None:
        raise DamagedManifest(tag, version)
    return manifest


class DamagedManifest(StoreError):
    """No copy of a manifest is sound."""

    def __init__(self, tag: str, version: int) -> None:
        super().__init__(
            f"Every copy of the manifest of version {version} of the tag {tag!r} is damaged or "
            "missing. Load an earlier version, or delete the tag and save it again."
        )
        self.version = version

    def __reduce__(self) -> tuple[object, ...]:
        return StoreError, self.args
