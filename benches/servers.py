"""Servers that a benchmark starts for itself, on a free port."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path


def output(*command: object) -> str:
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True).stdout


@dataclass
class Listening:
    pid: int
    port: int

    def megabytes(self) -> float:
        """Its own memory, without the embedded store's mapped file."""
        return self.status("RssAnon")

    def peak_megabytes(self) -> float:
        """The most that it has held, mapped files included."""
        return self.status("VmHWM")

    def status(self, field: str) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@contextmanager
def listening(*command: object) -> Iterator[Listening]:
    """Runs a server, with a free port in place of `PORT`, and waits for its first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(part).replace("PORT", str(port)) for part in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    with socket.create_connection(("127.0.0.1", port)) as connection:
                        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                        connection.recv(1)
                    break
                except OSError:
                    time.sleep(0.05)
            else:
                sys.exit(f"{' '.join(words)} failed")
            yield Listening(process.pid, port)
        finally:
            process.terminate()


def redis_server(*options: object) -> AbstractContextManager[Listening]:
    return listening("redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--save", "", *options)
