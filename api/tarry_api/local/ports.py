"""Free ports on loopback."""

import secrets
import socket

HOST = "127.0.0.1"


def free_port(preferred: int | None = None) -> int:
    """Choose below the range for outgoing connections: one could take a port while its server restarts."""
    port = preferred
    while port is None or not is_free(port):
        port = 15_000 + secrets.randbelow(17_000)
    return port


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
