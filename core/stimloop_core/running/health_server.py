"""Each service's own HTTP port: `/health`, `/metrics`, and the trigger's `/stop/<station>`."""

import hmac
import selectors
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.station.commands import Stop

LATENCY_BUCKETS_S = (
    *(step * 10.0**power for power in (-4, -3, -2, -1) for step in (1, 1.5, 2, 3, 5, 7.5)),
    1.0,
    2.0,
)
STANDBY_PREFIX = "Standing by:"
"""The prefix of the health problem that a replica reports while another holds the lease."""
_MAX_BODY_BYTES = 16_384
_RESPONSE_TIMEOUT_S = 1.0


def send_request(url: str, path: str, body: bytes | None = None) -> tuple[int, str] | None:
    """Return a service's HTTP status and body, or None if it did not respond.

    For a remote host, `url` is `https://:PASSWORD@host:port`, verified through `SSL_CERT_FILE`.
    """
    parts = urlsplit(url)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    headers = {"Authorization": f"Bearer {parts.password}"} if parts.password else {}
    try:  # http.client, since urllib would go through any proxy that the user has set.
        with closing(
            connect(parts.netloc.rpartition("@")[2], timeout=_RESPONSE_TIMEOUT_S)
        ) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
    except (OSError, HTTPException):
        return None


def fetch_health(url: str) -> str | None:
    """Return the service's health problem: empty if healthy, None if it did not respond."""
    response = send_request(url, "/health")
    return response and ("" if response[0] == HTTPStatus.OK else response[1])


def create_tls_context(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate)
    except OSError as error:
        raise StimloopError(
            f"Cannot use {certificate} as a key and certificate in PEM form: {error}."
        ) from error
    return context


class RemoteCredentials(NamedTuple):
    """The TLS context and password of a port that other hosts can reach."""

    tls: ssl.SSLContext
    password: str


class HealthServer(ThreadingHTTPServer):
    request_queue_size = 128  # Stopping all stations opens one connection each, concurrently.

    def __init__(
        self,
        host: str,
        port: int,
        problem: Callable[[], str],
        stop: Callable[[str, Stop], bool],
        credentials: RemoteCredentials | None = None,
    ) -> None:
        self.credentials = credentials
        self._connections_changed = threading.Condition()
        self._is_accepting = False
        self._unread_connections: set[socket.socket] = set()
        self._post_connections: set[socket.socket] = set()
        try:
            super().__init__((host, port), _RequestHandler)
        except OSError as error:
            raise StimloopError(f"Cannot serve metrics on {host}:{port}: {error}.") from error
        self.problem = problem
        self.stop = stop
        threading.Thread(target=self.serve_forever, name="health-server", daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's override does a DNS lookup, which can hang.

    def wait_for_stops(self, deadline: float) -> bool:
        """Block until every Stop that has reached this port, read or not, has been applied.

        Returns False if the monotonic clock passes `deadline` first. Without this barrier, a
        process that resumes from a stall can pulse while a Stop waits in the kernel's queue.
        """
        with self._connections_changed:
            return self._connections_changed.wait_for(
                lambda: not self._has_pending_request(), deadline - clock.monotonic()
            )

    def _has_pending_request(self) -> bool:
        """Return whether a request is unread or a POST is in progress.

        A connection that has sent no data does not count, so an idle one blocks no pulse.
        """
        if self._is_accepting or self._post_connections:
            return True
        with selectors.DefaultSelector() as selector:
            for connection in (self.socket, *self._unread_connections):
                selector.register(connection, selectors.EVENT_READ)
            return bool(selector.select(0))

    def get_request(self) -> tuple[socket.socket, Any]:
        with self._connections_changed:
            self._is_accepting = True
        try:
            connection, address = super().get_request()
            with self._connections_changed:
                self._unread_connections.add(connection)
            return connection, address
        finally:
            with self._connections_changed:
                self._is_accepting = False
                self._connections_changed.notify_all()

    def shutdown_request(self, request: Any) -> None:
        self._mark_connection(request, is_post=False)
        super().shutdown_request(request)

    def _mark_connection(self, connection: socket.socket, *, is_post: bool) -> None:
        with self._connections_changed:
            self._unread_connections.discard(connection)
            (self._post_connections.add if is_post else self._post_connections.discard)(connection)
            self._connections_changed.notify_all()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Do the TLS handshake on the request's thread, so that a stalled one delays no Stop."""
        with suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request.settimeout(_RequestHandler.timeout)
            self._mark_connection(request, is_post=request.recv(1, socket.MSG_PEEK) == b"P")
            if self.credentials:
                request = self.credentials.tls.wrap_socket(request, server_side=True)
            with request if self.credentials else nullcontext():
                super().finish_request(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = 5

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        password = self.headers.get("Authorization", "").removeprefix("Bearer ").encode()
        if self.server.credentials and not hmac.compare_digest(
            password, self.server.credentials.password.encode()
        ):
            self._write_response(HTTPStatus.UNAUTHORIZED, b"The password was refused.")
            return False
        return True

    def do_GET(self) -> None:
        if self.path == "/metrics":
            from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

            self._write_response(HTTPStatus.OK, generate_latest(), CONTENT_TYPE_LATEST)
        elif self.path == "/health":
            problem = self.server.problem()
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            self._write_response(status, (problem or "ok").encode())
        else:
            self._write_response(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        """Handle a Stop. It needs no credentials, since it can only withhold pulses.

        Requests from web pages, which have an `Origin` header, are rejected.
        """
        try:
            length = int(self.headers.get("Content-Length", ""))
            if "Origin" in self.headers or not 0 < length <= _MAX_BODY_BYTES:
                raise ValueError(length)
            stop_request = Stop.model_validate_json(self.rfile.read(length))
        except ValueError:
            self._write_response(HTTPStatus.BAD_REQUEST)
        else:
            stopped = self.server.stop(self.path.removeprefix("/stop/"), stop_request)
            self._write_response(HTTPStatus.OK if stopped else HTTPStatus.NOT_FOUND)

    def _write_response(
        self, status: HTTPStatus, body: bytes = b"", content_type: str = "text/plain; charset=utf-8"
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log."""
