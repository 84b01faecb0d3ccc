"""A master and workers on this machine, which end with the process that started them."""

import os
import secrets
import sys
import tempfile

from nbmapreduce.cluster.launch.handle import LauncherHandle, private_folder
from nbmapreduce.cluster.processes import remove_folders
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.listening import listen, url_of
from nbmapreduce.cluster.transport.registry import CONNECTION_FILE, registry
from nbmapreduce.cluster.transport.settings import MasterSettings, WorkerSettings
from nbmapreduce.core.memory import default_slot_memory, usable_slots

MAX_DEFAULT_WORKERS = 4  # further cores become slots, which need no supervisor of their own
LOG_TAIL = 3000


def default_shape(cores: int, workers: int | None, slots: int | None) -> tuple[int, int]:
    """At least two workers, so that one can be lost, and one slot per core."""
    if workers is None and slots is None:
        divisors = [n for n in range(2, MAX_DEFAULT_WORKERS + 1) if cores % n == 0]
        workers = max(divisors, default=max(cores, 2))
    workers = workers or max(cores // (slots or 1), 2)
    return workers, slots or max(cores // workers, 1)


def _owner() -> str:
    """Jupyter Server tells a kernel its notebook's path. Otherwise it is the script's."""
    path = os.environ.get("JPY_SESSION_NAME") or "".join(sys.argv[:1])
    return os.path.basename(path).encode(errors="replace").decode()


class Embedded:
    def __init__(
        self,
        workers: int | None,
        slots: int | None,
        memory: int | None,
        replicas: int,
        store: str,
        scratch: str | os.PathLike[str] | None,
        heartbeat_timeout: float,
    ) -> None:
        self.size, self.slots = default_shape(usable_slots(memory), workers, slots)
        self.all_names: list[str] = []
        self.names: list[str] = []  # less those that were killed
        self._replicas, self._store = replicas, store
        self.folder = private_folder(registry(), prefix="")
        try:
            self.scratch = private_folder(self.folder if scratch is None else scratch)
        except BaseException:
            remove_folders(self.folder)
            raise
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by `stop`
        self._memory = memory or default_slot_memory(self.size * self.slots)
        with listen("127.0.0.1", 0, secure=False) as listener:
            name = os.path.basename(self.folder)
            self.access = Access(name, url_of(listener, False), secrets.token_urlsafe(32))
            # Workers first, since their task processes take longest to be ready.
            members: list[MasterSettings | WorkerSettings] = [
                *(self._next_worker("default") for _ in range(self.size)),
                MasterSettings(
                    self.access, self.folder, replicas, store, heartbeat_timeout, _owner()
                ),
            ]
            self._launch = LauncherHandle([self.scratch, self.folder], members, listener, self._log)
        self.launcher_pid = self._launch.process.pid
        self.connection_file = os.path.join(self.folder, CONNECTION_FILE)
        self.access.write(self.connection_file)

    def add_worker(self, rack: str) -> str:
        worker = self._next_worker(rack)
        self._launch.add(worker)
        return worker.name

    def _next_worker(self, rack: str) -> WorkerSettings:
        name = f"worker-{len(self.all_names)}"
        self.all_names.append(name)
        self.names.append(name)
        return WorkerSettings(
            self.access,
            name,
            self.slots,
            self._memory,
            folder=os.path.join(self.folder, name),
            scratch=os.path.join(self.scratch, name),
            rack=rack,
            store=self._store,
            replicas=self._replicas,
            embedded=True,
        )

    def retire(self, name: str) -> None:
        if name in self.names:
            self.names.remove(name)
            self._launch.retire(name)

    def log(self) -> str:
        """The end of what the processes wrote, to follow an error's own text."""
        if self._log.closed:
            return ""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_TAIL, 0))
        text = self._log.read().decode(errors="replace").strip()
        return f"\nIts processes wrote:\n{text}" if text else ""

    def stop(self) -> None:
        self._launch.stop()
        self._log.close()
