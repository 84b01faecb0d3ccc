"""A master or a worker that runs by itself, for a cluster of several hosts."""

import asyncio
import datetime
import os
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from nbmapreduce.cluster.launch.handle import LauncherHandle, private_folder
from nbmapreduce.cluster.master import server
from nbmapreduce.cluster.processes import remove_folders
from nbmapreduce.cluster.transport.access import CERTIFICATE_NAME, Access
from nbmapreduce.cluster.transport.listening import is_loopback, listen, url_of
from nbmapreduce.cluster.transport.registry import registered, registry
from nbmapreduce.cluster.transport.settings import MasterSettings, WorkerSettings
from nbmapreduce.core import site
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.core.memory import default_slot_memory, usable_slots
from nbmapreduce.core.seams.stages import new_id

CERTIFICATE_DAYS = 3650


def make_identity() -> tuple[str, str]:
    """A self-signed certificate and its key, both as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)])
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=2),  # for hosts whose clock is behind
        not_valid_after=now + datetime.timedelta(days=CERTIFICATE_DAYS),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), secret.decode()


def open_master_port(
    file: str, host: str | None, port: int | None, advertise: str | None
) -> tuple[Access, socket.socket]:
    """An existing `file` keeps its token, certificate and address, so that its copies stay good."""
    earlier = Access.read(file) if os.path.exists(file) else None
    known = urlsplit(earlier.url if earlier else "http://127.0.0.1:0")
    if host is None:
        host, advertise = (
            (earlier and earlier.listen) or known.hostname or "",
            advertise or known.hostname,
        )
    listener = listen(host, (known.port or 0) if port is None else port, secure=True)
    address = listener.getsockname()[0]
    certificate, key = (earlier.certificate, earlier.key) if earlier else (None, None)
    if certificate is None and not is_loopback(address):
        certificate, key = make_identity()
    everywhere = address in ("0.0.0.0", "::")
    url = url_of(
        listener,
        certificate is not None,
        advertise or (socket.gethostname() if everywhere else host),
    )
    cluster_id, token = (
        (earlier.id, earlier.token) if earlier else (new_id(), secrets.token_urlsafe(32))
    )
    return Access(cluster_id, url, token, certificate, key, host), listener


def run_master(
    file: str, listener: socket.socket, settings: MasterSettings, started: Callable[[], None]
) -> None:
    """Until it is interrupted. Its folder stays, so that it can take up its jobs again."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        os.makedirs(settings.folder, mode=0o700, exist_ok=True)
        settings.access.write(file)
    except OSError as error:
        raise ClusterError(f"The master cannot write {error.filename}: {error.strerror}.") from None
    remove_folders(str(registry() / settings.access.id))  # left by a master that was killed
    with registered(settings.access), suppress(KeyboardInterrupt):
        started()
        asyncio.run(server.run(settings, listener))


def run_worker(
    access: Access,
    name: str | None,
    slots: int | None,
    memory: int | None,
    rack: str,
    host: str | None,
    volumes: Sequence[str],
    scratch: str | None,
) -> int:
    """Until it is interrupted or refused. A launcher restarts it, and cleans up after it."""
    slots = slots or usable_slots(memory)
    site.idle_seconds()  # the worker reads it, but a mistake is better reported here
    folder = private_folder(registry(), prefix="worker-")
    try:
        scratch = private_folder(scratch or folder)
    except ClusterError:
        remove_folders(folder)
        raise
    settings = WorkerSettings(
        access,
        name or f"{socket.gethostname()}-{secrets.token_hex(2)}",
        slots,
        memory or default_slot_memory(slots),
        os.path.join(folder, "slots"),
        os.path.join(scratch, "tasks"),
        rack,
        host,
        tuple(map(os.path.abspath, volumes)),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    launch = LauncherHandle([scratch, folder], [settings])
    try:
        return launch.process.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        launch.stop()
