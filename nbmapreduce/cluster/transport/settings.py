"""What a master or a worker is started with. It travels through a pipe, never a command line."""

from msgspec import Struct

from nbmapreduce.cluster.transport.access import Access

HEARTBEAT_TIMEOUT = 8.0  # seconds of silence after which a worker counts as dead
RESTING_PACE = 120  # how many times more seldom a resting cluster does what it does regularly


class MasterSettings(Struct, frozen=True):
    access: Access
    folder: str  # private: the relations and large blobs
    replicas: int = 2
    store: str | None = None  # an embedded cluster's store; otherwise workers bring volumes
    heartbeat_timeout: float = HEARTBEAT_TIMEOUT
    owner: str = ""  # for people: the notebook, script or connection file that it was started for


class WorkerSettings(Struct, frozen=True):
    access: Access
    name: str
    slots: int
    memory: int  # each slot's budget in bytes
    folder: str  # private: small files about the task processes
    scratch: str  # private: task output, spills and large blobs
    rack: str = "default"
    host: str | None = None  # the address to serve on; by default, the one that reaches the master
    volumes: tuple[str, ...] = ()
    store: str | None = None  # an embedded worker has this instead of `volumes`
    replicas: int = 2
    embedded: bool = False
