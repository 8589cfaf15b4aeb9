"""How fast events get into the journal, and at what cost: `python3 benches/intake.py BINARY`. Needs redis-server."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import redis
from confluent_kafka import Producer

from servers import redis_server

EVENTS, PROBES = 200_000, 200
STREAMS = [f"recoflow:events.{shard}" for shard in range(16)]


def event(user: object) -> str:
    fields = {"user": user, "item": random.randrange(27_000), "action": "view", "time": int(time.time() * 1000)}
    return json.dumps(fields)


@contextmanager
def running(command: list[object], folder: Path) -> Iterator[psutil.Process]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen([str(part) for part in command], cwd=folder, stdout=quiet, stderr=quiet) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def measure(name: str, source: Callable[[Path, redis.Redis], tuple[str, Callable[[list[str]], object]]]) -> None:
    """A backlog is read first, and then single events are timed from their sending until the journal has them."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with redis_server("--dir", folder) as server:
        store = redis.Redis("127.0.0.1", server.port)
        settings, send = source(folder, store)
        url = f"redis://127.0.0.1:{server.port}"
        (folder / "recoflow.toml").write_text(f"store.url = '{url}'\n[[log]]\nname = 'a'\n{settings.format(url=url)}")
        send([event(random.randrange(138_000)) for _ in range(EVENTS)])
        with running([binary, "stream", "--ship"], folder) as stream:
            cursors: Any = dict.fromkeys(STREAMS, b"0")

            def arrivals() -> int:
                found: Any = store.xread(cursors, block=15_000)
                if not found:
                    sys.exit(f"{name}: some events never arrived")
                cursors.update({key.decode(): entries[-1][0] for key, entries in found})
                return sum(b"".join(entry.values()).count(b"view") for _, entries in found for _, entry in entries)

            count, began = arrivals(), time.perf_counter()
            first = count
            while count < EVENTS:
                count += arrivals()
            rate, cpu = (EVENTS - first) / (time.perf_counter() - began), sum(stream.cpu_times()[:2])
            size, delays = sum(store.memory_usage(key, samples=0) or 0 for key in STREAMS) / EVENTS, []
            for user in range(PROBES):
                time.sleep(random.uniform(0.005, 0.015))
                began = time.perf_counter()
                send([event(user)])
                arrivals()
                delays.append(1000 * (time.perf_counter() - began))
    cuts = statistics.quantiles(delays, n=100)
    print(f"| {name} | {rate:,.0f} | {1e6 * cpu / EVENTS:.1f} | {size:.0f} | {cuts[49]:.1f} | {cuts[98]:.1f} |")


def followed(folder: Path, _: redis.Redis) -> tuple[str, Callable[[list[str]], object]]:
    def send(events: list[str]) -> None:
        with (folder / "app.log").open("a") as file:
            file.write("\n".join(events) + "\n")

    return "paths = ['app.log']\nfollow = true", send


def queued(_: Path, store: redis.Redis) -> tuple[str, Callable[[list[str]], object]]:
    def send(events: list[str]) -> None:
        pipe = store.pipeline(transaction=False)
        for text in events:
            pipe.xadd("queue", {"event": text})
        pipe.execute()

    return "redis.url = '{url}'\nredis.key = 'queue'", send


def brokered(_: Path, __: redis.Redis) -> tuple[str, Callable[[list[str]], object]]:
    # Compressed, since the mock cluster keeps only a few megabytes of each partition.
    options = {"compression.type": "zstd", "queue.buffering.max.messages": EVENTS, "linger.ms": 5, "log_level": 3}
    producer = Producer({"test.mock.num.brokers": 1, **options})
    broker = next(iter(producer.list_topics().brokers.values()))

    def send(events: list[str]) -> None:
        for number, text in enumerate(events):
            producer.produce("events", text, partition=number % 4)
        producer.flush()

    return f"kafka.brokers = ['{broker.host}:{broker.port}']\nkafka.topics = ['events']", send


binary = Path(sys.argv[1]).resolve()
print("| Source | Events a second | CPU µs an event | Bytes an event in Redis | Median ms | p99 ms |")
print("|---|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as scratch:
    for title, way in [("A growing file", followed), ("A Redis stream", queued), ("Kafka's mock cluster", brokered)]:
        measure(title, way)
