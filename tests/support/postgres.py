"""A real PostgreSQL server on loopback, in a temporary folder."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "pg-s3cret-pw"


def postgres_programs():
    """The folder that holds ``initdb``, or None. Tests pass it to ``need``."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextlib.contextmanager
def postgres_server(certificate=None):
    """Give the URL of a new database. ``certificate`` is the PEM bytes of a key and its chain, to offer TLS."""
    programs = postgres_programs()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="nbflow-pg-") as folder:

        def run(program, *arguments):
            done = subprocess.run(
                [programs / program, "-D", "data", *arguments], cwd=folder, user=user, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

        Path(folder, "password").write_text(PASSWORD)
        if certificate:
            Path(folder, "server.pem").write_bytes(certificate)
        for path in (Path(folder), *Path(folder).iterdir()):
            path.chmod(0o700 if path.is_dir() else 0o600)
            if user:
                shutil.chown(path, user)
        run("initdb", "-U", "analyst", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=UTC"
        if certificate:
            settings += f" -c ssl=on -c ssl_cert_file={folder}/server.pem -c ssl_key_file={folder}/server.pem"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            yield f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
