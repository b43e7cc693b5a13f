"""A real HTTP or HTTPS server on loopback, whose replies a test scripts."""

import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme


@dataclass
class Seen:
    """A request as the server got it."""

    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    """A reply: bytes as they are, anything else as JSON. A header set to None is left out."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up: bool = False


HANG_UP = object()
SILENCE = object()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer_to(Seen(self.command, self.path, self.headers, body))
        if answer is SILENCE:
            self.server.silent.set()
            self.rfile.read(1)
            self.server.abandoned.set()
        if answer in (SILENCE, HANG_UP):
            self.close_connection = True
            return
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        raw = isinstance(answer.body, bytes)
        content = answer.body if raw else json.dumps(answer.body).encode()
        headers = {"Content-Type": None if raw else "application/json", "Content-Length": len(content)}
        self.send_response_only(answer.status)
        for name, value in (headers | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
        self.close_connection = answer.hang_up

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()


class WebServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.silent, self.abandoned = threading.Event(), threading.Event()
        self.script({})

    def script(self, *answers):
        """Give these answers in turn, and the last for ever. A function is called with the request."""
        self.answers = list(answers)
        return self

    def answer_to(self, request):
        self.seen.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return answer(request) if callable(answer) else answer


@contextmanager
def web_server(tls=None):
    with WebServer() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def server_tls(authority_file, host="127.0.0.1"):
    """A server's TLS settings, signed by a new authority whose certificate goes to ``authority_file``."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(authority_file)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    return context


@contextmanager
def refusing_port():
    """A port that is held, so that nothing else can answer on it, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(name="web")
def web_fixture():
    with web_server() as server:
        yield server


@pytest.fixture(name="elsewhere")
def elsewhere_fixture():
    with web_server() as server:
        yield server
