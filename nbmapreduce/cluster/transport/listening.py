"""A server's listening socket, which reaches beyond loopback only under TLS."""

import ipaddress
import socket

from nbmapreduce.core.errors import ClusterError


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def listen(host: str, port: int, secure: bool) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise ClusterError(f"Cannot listen on {host}, port {port}: {error}.") from None
    if not secure and not is_loopback(listener.getsockname()[0]):
        listener.close()
        raise ClusterError(
            f"{host} is beyond loopback, but this cluster has no certificate. "
            "Start its master with `nbmapreduce master --host ADDRESS`."
        )
    return listener


def url_of(listener: socket.socket, secure: bool, host: str | None = None) -> str:
    address, port = listener.getsockname()[:2]
    host = host or address
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
