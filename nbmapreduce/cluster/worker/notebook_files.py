"""Files that a notebook has and this host may lack. They come by way of the master."""

import os
import time
from contextlib import suppress
from pathlib import Path

import xxhash
from msgspec import msgpack

from nbmapreduce.cluster.processes import remove_folders
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import Http, Refused
from nbmapreduce.cluster.transport.protocol import FileAnswer

UPLOAD_SECONDS = 3600.0  # the master says nothing while the notebook uploads
OUTAGE_SECONDS = 30.0  # for a restarting master and its client to find each other


class NotebookFiles:
    def __init__(self, access: Access, folder: str) -> None:
        self._http = Http(access, timeout=UPLOAD_SECONDS)
        self._folder = folder

    def local_path(self, job: str, path: str) -> str:
        """`path` itself if the file here has the notebook's size and time, otherwise a copy."""
        facts = self._ask(job, path, contents=False)
        # The copy keeps its name, since readers go by the suffix.
        copy = os.path.join(copies_folder(self._folder, job), _digest(path), os.path.basename(path))
        for candidate in (path, copy):
            with suppress(OSError):
                status = os.stat(candidate)
                if (status.st_size, status.st_mtime_ns) == (facts.size, facts.mtime_ns):
                    return candidate
        facts = self._ask(job, path, contents=True)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        try:
            self._http.download(f"/blobs/{facts.file}", copy, facts.mtime_ns)
        finally:
            with suppress(OSError):
                self._http.fetch("DELETE", f"/blobs/{facts.file}")
        return copy

    def _ask(self, job: str, path: str, contents: bool) -> FileAnswer:
        question = msgpack.encode((job, os.fsencode(path), contents))
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                answer = msgpack.decode(
                    self._http.fetch("POST", "/files", question), type=FileAnswer
                )
                break
            except (ConnectionError, Refused) as error:
                if time.monotonic() > deadline:
                    raise ConnectionError(
                        f"The notebook cannot be asked for {path}: {error}"
                    ) from None
                time.sleep(0.2)
        if answer.errno:
            raise OSError(answer.errno, os.strerror(answer.errno), path)
        return answer


def copies_folder(folder: str, job: str) -> str:
    return os.path.join(folder, f"{_digest(job)}.files")


def remove_copies_except(folder: str, jobs: list[str]) -> None:
    kept = {copies_folder(folder, job) for job in jobs}
    remove_folders(*(path for path in map(str, Path(folder).glob("*.files")) if path not in kept))


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
