"""The connection file: a cluster's address, and the token and certificate that it takes."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from nbmapreduce.core.errors import ClusterError

if TYPE_CHECKING:  # slow to import, and a cluster on one host has no certificate
    import ssl

CERTIFICATE_NAME = "nbmapreduce"


class Access(msgspec.Struct, frozen=True):
    """The contents of a connection file."""

    id: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")]  # it names a folder
    url: str
    token: str
    certificate: str | None = None  # PEM; the only one that is trusted
    key: str | None = None  # PEM; workers serve under the same certificate
    listen: str | None = None  # the address that a restarted master binds, which `url` may not name

    def __repr__(self) -> str:
        return f"Access({self.url})"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def tls(self) -> "ssl.SSLContext | None":
        return _pinned(self.certificate) if self.certificate else None

    def write(self, path: str | os.PathLike[str]) -> None:
        """Replace `path` with a file that was never readable by anybody else."""
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(os.path.abspath(path)))
        with open(handle, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))
        os.replace(draft, path)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Access":
        try:
            return msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise ClusterError(
                f"{os.fspath(path)} cannot be read as a connection file ({error}). "
                "`nbmapreduce master` writes one; copy it to this machine."
            ) from None


@cache
def _pinned(certificate: str) -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the certificate itself is the identity, at any address
    context.load_verify_locations(cadata=certificate)
    return context
