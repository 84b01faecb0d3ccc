"""The clusters that this user has running on this machine, each with its connection file."""

import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.core.errors import ClusterError

CONNECTION_FILE = "connection.json"


def registry() -> Path:
    """This user's private folder, which has a subfolder for each cluster that is running."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"nbmapreduce-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if isinstance(user, int) and (status.st_uid != user or status.st_mode & 0o077):
        raise ClusterError(
            f"{folder} must belong to you and be closed to others. "
            "Remove it, or set TMPDIR to another folder."
        )
    return folder


def running_clusters() -> dict[str, Path]:
    """The connection files of this user's clusters on this machine, by cluster id."""
    return {path.parent.name: path for path in registry().glob(f"*/{CONNECTION_FILE}")}


@contextmanager
def registered(access: Access) -> Iterator[None]:
    """List a cluster that `mr.start` did not make, so that Jupyter can show its status page."""
    entry = registry() / access.id
    try:
        entry.mkdir()
    except FileExistsError:  # its master, or another notebook, has done so
        yield
        return
    try:
        access.write(entry / CONNECTION_FILE)
        yield
    finally:
        shutil.rmtree(entry, ignore_errors=True)
