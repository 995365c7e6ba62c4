"""`tarry serve`: the API process."""

import logging
import resource
import socket
from contextlib import closing, suppress
from types import FrameType

import uvicorn

from tarry.errors import SetupError
from tarry.monitoring.logs import configure_logs
from tarry.monitoring.monitor import Monitor
from tarry.settings import read_settings
from tarry.store.transitions import Store
from tarry_api.app import create_app
from tarry_api.http.callbacks import hide_secret

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn would raise the signal again afterwards, and a clean stop would not exit with 0."""
        self.force_exit = self.should_exit
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.app.state.live.revisions.close()  # type: ignore[union-attr]
        await super().shutdown(sockets)


def serve(host: str = "127.0.0.1", port: int = 8400) -> None:
    """Serve until SIGINT or SIGTERM. Raises SetupError if a setting, Postgres or the port is not usable."""
    settings = read_settings()
    configure_logs(settings)
    logging.getLogger("uvicorn.access").addFilter(hide_secret)
    _allow_many_streams()
    with closing(Store.connect(settings)) as store, closing(Monitor(store)), _listen(host, port) as listener:
        config = uvicorn.Config(
            create_app(store, settings),
            # Limits relies on what this parser refuses, and it bounds the size of headers.
            http="h11",
            ws="none",
            log_config=None,
            server_header=False,
            # Longer than clients and load balancers keep an idle connection, so that they close it first.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        log.info("Tarry's API is on %s, port %d.", host, listener.getsockname()[1])
        _Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}, port {port}: {error}. Set --host or --port.") from None
    # Connections inherit this. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_streams() -> None:
    """Each stream is a file descriptor, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
