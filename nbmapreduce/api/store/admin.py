"""What `mr.store()` gives. It loads no pyarrow, so the command line's `ls` and `rm` are quick."""

import contextlib
import os
import time
from pathlib import Path

from msgspec.structs import replace

from nbmapreduce.core import display
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.storage.admin import Admin
from nbmapreduce.storage.status import StoreStatus
from nbmapreduce.storage.upkeep.report import status_of
from nbmapreduce.storage.upkeep.survey import take_survey
from nbmapreduce.views.html import View
from nbmapreduce.views.storage import FsckReport, StorageView, render_storage, storage_text


class Store(Admin, View):
    """The tags of the current cluster's store. Displayed, it shows who holds which chunk."""

    def fsck(self, repair: bool = True) -> FsckReport:
        """Read every copy through, and rebuild the master's tables from the volumes.

        The report describes the store as it was found. With `repair`, what can be mended is
        mended before this returns, and listed in `repairs`.
        """
        return FsckReport(_from_here(self._fsck(repair)))

    def status(self) -> StoreStatus:
        """Where each chunk's copies are, without reading them."""
        return _from_here(self._storage.status() or status_of(take_survey(self._storage)))

    def show(self, prefix: str = "") -> StorageView:
        """Who holds the chunks of the tags that start with `prefix`."""
        tags, status = set(self.ls(prefix)), self.status()
        rows = [row for row in status.chunks if row.tag in tags]
        return StorageView(replace(status, chunks=rows, tags=len(tags)))

    def watch(self, seconds: float = 120) -> None:
        """Show the chunks' places in a view that stays current while other cells run."""
        status, seen = self.status(), time.strftime("%H:%M:%S")

        def render(is_last: bool) -> str:
            nonlocal status, seen
            with contextlib.suppress(MapReduceError):  # the cluster may stop meanwhile
                status, seen = self.status(), time.strftime("%H:%M:%S")
                if not is_last:
                    return render_storage(status)
            outdated = f"This was the store at {seen}. Run mr.store().watch() to see it now."
            return render_storage(status, outdated=outdated)

        display.live(render, seconds)

    def text(self) -> str:
        return storage_text(self.status())

    def html(self) -> str:
        return render_storage(self.status())


def _from_here(status: StoreStatus) -> StoreStatus:
    """With paths inside the working folder made relative, since notebooks are saved and shared."""

    def shorten(location: str) -> str:
        with contextlib.suppress(ValueError, OSError):  # elsewhere, a URL, or no working folder
            return str(Path(location).relative_to(os.getcwd()))
        return location

    volumes = [replace(info, folder=shorten(info.folder)) for info in status.volumes]
    return replace(status, location=shorten(status.location), volumes=volumes)
