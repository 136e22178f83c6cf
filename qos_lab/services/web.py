# SPDX-License-Identifier: Apache-2.0
"""A threaded WSGI server that records each request before it replies.

It rests on the standard library because stock Nova's environment has no
web server. ``wsgiref`` lacks persistent connections and chunked uploads.
"""

import http.server
import io
import json
import os
import pathlib
import socket
import socketserver
import sys
import time
import traceback
import typing as ty
import urllib.parse

from qos_lab import errors
from qos_lab import topology

Application = ty.Callable[..., ty.Iterable[bytes]]
_Environment = dict[str, ty.Any]
_Headers = list[tuple[str, str]]
_Reply = tuple[str, _Headers, bytes]

_FRAMING_HEADERS = ('content-length', 'transfer-encoding', 'connection')
# Apache's default.
_MAX_REQUEST_LINE = 8190


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256
    application: Application

    def __init__(
        self, service: str, port: int, log: pathlib.Path, shared: bool = False
    ) -> None:
        """The kernel spreads a shared port's connections over its servers."""
        super().__init__(
            (topology.ADDRESS, port), _Handler, bind_and_activate=False
        )
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        try:
            self.server_bind()
        except OSError as error:
            self.server_close()
            raise errors.LabError(f'port {port}: {error}') from error
        self._service = service
        self._log = log

    def listen(self, application: Application) -> None:
        self.application = application
        self.server_activate()

    def record(self, **fields: object) -> None:
        line = json.dumps({'service': self._service, **fields}) + '\n'
        # One appending write, so lines from five processes never mix.
        # Opened each time, so that a user may remove the file.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        descriptor = os.open(self._log, flags, 0o600)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)

    def handle_error(self, request: ty.Any, client_address: ty.Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    disable_nagle_algorithm = True
    server: Server

    def _serve(self) -> None:
        began, clock = time.time(), time.perf_counter()
        try:
            body = self._read_body()
        except ValueError:
            self.close_connection = True
            reply = _plain('400 Bad Request')
        else:
            if len(self.requestline) > _MAX_REQUEST_LINE:
                reply = _plain('414 URI Too Long')
            else:
                reply = self._run(self._environ(body))
        self.server.record(
            method=self.command,
            path=self.path,
            status=int(reply[0][:3]),
            ms=round((time.perf_counter() - clock) * 1000, 2),
            global_request_id=self.headers.get('X-OpenStack-Request-ID'),
            time=began,
        )
        self._send(*reply)

    do_GET = do_HEAD = do_POST = do_PUT = _serve
    do_PATCH = do_DELETE = do_OPTIONS = _serve

    def log_request(self, code: int | str = '', size: int | str = '') -> None:
        """Leave it to ``requests.jsonl``."""

    def _read_body(self) -> bytes:
        if self.headers.get('Transfer-Encoding', '').lower() != 'chunked':
            return self._read(int(self.headers.get('Content-Length') or 0))
        chunks = []
        while size := int(self.rfile.readline().partition(b';')[0], 16):
            chunks.append(self._read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass  # A trailer.
        return b''.join(chunks)

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(max(size, 0))
        if len(data) != size:
            raise ValueError('the body is not of the length announced')
        return data

    def _environ(self, body: bytes) -> _Environment:
        path, _, query = self.path.partition('?')
        environ = {
            'REQUEST_METHOD': self.command,
            'SCRIPT_NAME': '',
            'PATH_INFO': urllib.parse.unquote(path, 'latin-1'),
            'QUERY_STRING': query,
            'REMOTE_ADDR': self.client_address[0],
            'SERVER_NAME': topology.ADDRESS,
            'SERVER_PORT': str(self.connection.getsockname()[1]),
            'SERVER_PROTOCOL': self.request_version,
            'wsgi.version': (1, 0),
            'wsgi.url_scheme': 'http',
            'wsgi.input': io.BytesIO(body),
            'wsgi.errors': sys.stderr,
            'wsgi.multithread': True,
            'wsgi.multiprocess': False,
            'wsgi.run_once': False,
        }
        for name in set(map(str.lower, self.headers)) - {*_FRAMING_HEADERS}:
            key = name.upper().replace('-', '_')
            key = key if key == 'CONTENT_TYPE' else f'HTTP_{key}'
            environ[key] = ','.join(self.headers.get_all(name, []))
        if body or 'Content-Length' in self.headers:
            environ['CONTENT_LENGTH'] = str(len(body))
        return environ

    def _run(self, environ: _Environment) -> _Reply:
        started: list[tuple[str, _Headers]] = []
        body = io.BytesIO()

        def start_response(
            status: str, headers: _Headers, exc_info: ty.Any = None
        ) -> ty.Callable[[bytes], object]:
            started.append((status, headers))
            return body.write

        try:
            chunks = self.server.application(environ, start_response)
            try:
                body.writelines(chunks)
            finally:
                if hasattr(chunks, 'close'):
                    chunks.close()
            return *started[-1], body.getvalue()
        except Exception:
            traceback.print_exc()
            return _plain('500 Internal Server Error')

    def _send(self, status: str, headers: _Headers, body: bytes) -> None:
        code, _, reason = status.partition(' ')
        self.send_response(int(code), reason)
        for name, value in headers:
            if name.lower() not in _FRAMING_HEADERS:
                self.send_header(name, value)
        if self.command == 'HEAD' or code in ('204', '304'):
            body = b''
        self.send_header('Content-Length', str(len(body)))
        if self.close_connection:
            self.send_header('Connection', 'close')
        self.end_headers()
        self.wfile.write(body)


def _plain(status: str) -> _Reply:
    return status, [('Content-Type', 'text/plain')], status.encode()
