"""Running recoflow and its peers in processes of their own, and making their inputs."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Users, items and events. The events give about 0.5, 8.8 and 5.8 million ratings.
SHAPES = {
    "6k x 3.7k": (6_000, 3_700, 1_050_000),
    "138k x 27k": (138_000, 27_000, 13_600_000),
    "890k x 150k": (1_020_000, 150_000, 7_250_000),
}
LARGE = list(SHAPES)[1:]
LAST_EVENT = 1_735_689_599


@dataclass
class Run:
    seconds: float
    peak_mb: float
    report: dict[str, Any]
    spread: float = 0.0

    def __str__(self) -> str:
        spread = f" ±{self.spread:.0%}" if self.spread else ""
        return f"{self.seconds:.{2 if self.seconds >= 0.1 else 3}f} s{spread}, {self.peak_mb:,.0f} MB"


def measure(command: list[str], env: dict[str, str]) -> Run:
    """Runs a command that prints one JSON object. GNU time reads the peak, which a child of this process inherits."""
    began = time.perf_counter()
    done = subprocess.run(["time", "--format=%M", *command], env=env, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return Run(seconds, int(done.stderr.split()[-1]) / 1024, json.loads(done.stdout[done.stdout.index("{") :]))


@dataclass
class Bench:
    binary: Path
    work: Path
    repeats: int
    data: Path | None
    variables: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def environment(self, **variables: str) -> Iterator[None]:
        """Gives these variables to recoflow and to the peers."""
        self.variables = variables
        yield
        self.variables = {}

    def once(self, *args: object) -> Run:
        command = [self.binary, *args, "--json", "--dir", self.work / "data"]
        return measure([str(part) for part in command], os.environ | self.variables)

    def ours(self, *args: object) -> Run:
        """The whole command is timed."""
        return self.median(lambda: self.once(*args))

    def peer(self, task: str, **options: object) -> Run:
        """The peer times itself, so that its start-up is left out."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        command = [sys.executable, str(Path(__file__).with_name("peers.py")), task, json.dumps(options, default=str)]

        def run() -> Run:
            found = measure(
                command, env | self.variables | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
            )
            return Run(found.report["seconds"], found.peak_mb, found.report)

        return self.median(run)

    def median(self, run: Callable[[], Run]) -> Run:
        """No further run begins once those so far have taken eight seconds."""
        runs = [run()]
        while len(runs) < self.repeats and sum(found.seconds for found in runs) < 8:
            runs.append(run())
        runs.sort(key=lambda found: found.seconds)
        middle = runs[(len(runs) - 1) // 2]
        middle.spread = (runs[-1].seconds - runs[0].seconds) / 2 / middle.seconds
        return middle

    def downloaded(self, name: str) -> Path:
        if self.data is None:
            sys.exit("this group needs --data")
        return self.data / name

    def log(self, users: int, items: int, events: int, ids: str = "number", kind: str = "csv") -> Path:
        shop = self.work / f"shop-{users}-{items}-{events}-{ids}-{kind}"
        if not shop.exists():
            sizes = ["--users", users, "--items", items, "--events", events]
            self.once("generate", *sizes, "--ids", ids, "--format", kind, "--out", shop)
        return shop / f"events.{kind}"

    def ratings(self, shape: str) -> Path:
        path = self.work / f"ratings-{shape.replace(' ', '')}.parquet"
        if not path.exists():
            shutil.rmtree(self.work / "data", ignore_errors=True)
            self.once("rate", self.log(*SHAPES[shape]), "--out", path)
        return path


def iteration_seconds(run: Run) -> float:
    return float(statistics.mean(step["seconds"] for step in run.report["training"]["iterations"]))


def beside(ours: Run, *peers: Run) -> list[str]:
    """Our speed as a multiple of the fastest peer's, and our peak memory as a share of the leanest one's."""
    speed, memory = min(peer.seconds for peer in peers) / ours.seconds, ours.peak_mb / min(p.peak_mb for p in peers)
    return [f"{speed:.1f}×", f"{memory:.0%}"]


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
