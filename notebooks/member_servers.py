"""Stand-ins, on this computer only, for the three systems of the member sync. Every member is made up."""

import json
import logging
import os
import secrets
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

PAGE_SIZE = 100


class Servers:
    """An iMIS-like site, a Teams-like webhook and an FTP server. They and their folder last as long as the kernel.

    Their made-up credentials go in the environment, where a real job's would be.
    """

    def __init__(self, member_count):
        self._temporary = tempfile.TemporaryDirectory(prefix="member-sync-")
        self.folder = Path(self._temporary.name)
        self.members = [
            {"ID": f"{n:05}", "FullName": f"Member {n}", "Email": f"Member{n}@example.org", "Status": "Active"}
            for n in range(1, member_count + 1)
        ]
        self.cards = []

        web = ThreadingHTTPServer(("127.0.0.1", 0), _Web)
        web.servers, web.token = self, secrets.token_hex()
        threading.Thread(target=web.serve_forever, daemon=True).start()
        self.imis_url = f"http://127.0.0.1:{web.server_port}"
        os.environ["DEMO_IMIS_PASSWORD"] = secrets.token_hex()
        os.environ["DEMO_FTP_PASSWORD"] = secrets.token_hex()
        os.environ["DEMO_TEAMS_WEBHOOK"] = f"{self.imis_url}/webhook?sig={secrets.token_hex()}"

        self._ftp_folder, self._ftp_port = self.folder / "ftp", 0
        self._ftp_folder.mkdir()
        self.start_ftp()
        self.ftp_url = f"ftp://127.0.0.1:{self._ftp_port}"

    def lapse(self, count):
        """Edit the first few members, as the membership office would."""
        for member in self.members[:count]:
            member["Status"] = "Lapsed"

    def delivered(self):
        """The files that the partner has, oldest first."""
        return sorted(self._ftp_folder.rglob("*.csv"), key=os.path.getmtime)

    def start_ftp(self):
        class Partner(FTPHandler):
            authorizer = DummyAuthorizer()
            authorizer.add_user("sync", os.environ["DEMO_FTP_PASSWORD"], str(self._ftp_folder), perm="elrdfmw")

        def serve():
            while not self._ftp_stop.is_set():
                server.serve_forever(timeout=0.05, blocking=False, handle_exit=False)
            server.close_all()

        logging.getLogger("pyftpdlib").handlers = [logging.NullHandler()]
        server = FTPServer(("127.0.0.1", self._ftp_port), Partner, ioloop=IOLoop())
        self._ftp_port, self._ftp_stop = server.address[1], threading.Event()
        self._ftp_thread = threading.Thread(target=serve, daemon=True)
        self._ftp_thread.start()

    def stop_ftp(self):
        self._ftp_stop.set()
        self._ftp_thread.join()


class _Web(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path.startswith("/webhook"):
            self.server.servers.cards.append(json.loads(body)["attachments"][0]["content"])
            self._answer(202, {})
        elif dict(parse_qsl(body)).get("password") == os.environ["DEMO_IMIS_PASSWORD"]:
            self._answer(200, {"access_token": self.server.token, "expires_in": 1199})
        else:
            self._answer(400, {"error": "invalid_grant"})

    def do_GET(self):
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            self._answer(401, {})
            return
        members = self.server.servers.members
        start = int(dict(parse_qsl(urlsplit(self.path).query))["offset"])
        end = start + PAGE_SIZE
        paging = {"TotalCount": len(members), "HasNext": end < len(members), "NextOffset": end}
        self._answer(200, {"Items": {"$values": members[start:end]}, **paging})

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        """Keep the notebook's output clear."""
