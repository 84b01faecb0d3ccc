"""What is known about a volume. Light, since every master and worker loads it as it starts."""

from typing import Literal

from msgspec import Struct

VOLUMES = "volumes"

State = Literal["online", "draining", "offline"]


class VolumeInfo(Struct, frozen=True):
    """Which volume this is, and what fails together with it."""

    name: str
    worker: str = ""
    rack: str = ""
    folder: str = ""
    state: State = "online"
