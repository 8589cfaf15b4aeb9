"""The real-time layer: its rate and delay beside a Python consumer, and what its lists gain. It needs redis-server."""

import dataclasses
import functools
import json
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import redis

from harness import LARGE, Bench, row, table
from ranking import FORTNIGHT, ndcg, public_log
from servers import Listening, listening, redis_server

USERS, ITEMS, TRAINED = 138_000, 27_000, 13_600_000
BATCH = 100


class Client:
    def __init__(self, service: Listening, store: Listening) -> None:
        self.http, self.redis = HTTPConnection("127.0.0.1", service.port), redis.Redis("127.0.0.1", store.port)

    def call(self, path: str, body: bytes | None = None) -> Any:
        self.http.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        reply = self.http.getresponse()
        answer = json.loads(reply.read())
        if reply.status != 200:
            raise RuntimeError(f"{path}: {answer}")
        return answer

    def stored(self, key: str) -> list[str]:
        return list(json.loads(self.redis.get(f"recoflow:g1:{key}") or "[]"))

    def click(self, user: str) -> float:
        """The seconds from posting a view of someone's first item until a plain Redis client finds it gone."""
        item = (self.stored(f"live:{user}") or self.stored(f"user:{user}") or self.stored("hot"))[0]
        began = time.perf_counter()
        self.call("/v1/events", json.dumps([{"user": user, "item": item, "action": "view"}]).encode())
        while item in (self.stored(f"live:{user}") or [item]):
            time.sleep(0.002)
        return time.perf_counter() - began


@contextmanager
def served(bench: Bench, log: Path, settings: str) -> Iterator[tuple[Listening, Listening]]:
    """Publishes a log into a Redis of its own, and serves it."""
    config = bench.work / "realtime.toml"
    config.write_text(settings)
    shutil.rmtree(bench.work / "data", ignore_errors=True)
    with redis_server() as store:
        flags = ["--store", f"redis://127.0.0.1:{store.port}", "--config", config]
        bench.once("run", log, *flags)
        with listening(
            bench.binary, "serve", "--listen", "127.0.0.1:PORT", "--dir", bench.work / "data", *flags
        ) as service:
            yield service, store


def offer(client: Client, bodies: list[bytes], rate: float) -> None:
    began = time.perf_counter()
    for sent, body in enumerate(bodies):
        time.sleep(max(0, began + sent * BATCH / rate - time.perf_counter()))
        client.call("/v1/events", body)


def stream(bench: Bench) -> None:
    """Events of the shop's own users are posted in hundreds, while a probe times clicks of others among them."""
    log = bench.log(USERS, ITEMS, TRAINED)
    events = pd.read_csv(bench.log(USERS, ITEMS, 20_000_000), dtype=str, nrows=1_600_000).drop(columns="time")
    bodies = [events[at : at + BATCH].to_json(orient="records").encode() for at in range(0, len(events), BATCH)]
    probes = iter(events.user.sample(frac=1, random_state=0))
    ratings, feed = bench.ratings(LARGE[0]), bench.work / "feed.parquet"
    table("Events a second, offered", "Taken in", "p50 to a changed list", "p99", "The last", "Memory")
    with served(bench, log, "[model]\nrank = 64\n[ranking]\ntune = false") as (service, store):
        probe = Client(service, store)
        probe.click(next(probes))
        for rate, seconds in [(1_000, 5), (10_000, 20), (20_000, 20), (40_000, 10), (80_000, 7)]:
            some, bodies = bodies[: rate * seconds // BATCH], bodies[rate * seconds // BATCH :]
            threads = [
                threading.Thread(target=offer, args=(Client(service, store), some[i::4], rate / 4)) for i in range(4)
            ]
            began, delays = time.perf_counter(), []
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                delays.append(probe.click(next(probes)))
                time.sleep(0.01)
            delays.append(probe.click(f"last at {rate}"))
            taken = len(some) * BATCH / (time.perf_counter() - began)
            figures = [f"{1000 * delay:.0f} ms" for delay in (*np.percentile(delays, [50, 99]), delays[-1])]
            row(f"{rate:,}", f"{taken:,.0f}", *figures, f"{service.megabytes():.0f} MB")

        table("Python consumer, events in a read", "Events a second")
        for batch, count in [(1, 3_000), (1_000, 20_000)]:
            events[:count].to_parquet(feed)
            how = {"ratings": ratings, "model": bench.work / "data/model", "events": feed, "port": store.port}
            row(f"{batch:,}", f"{count / bench.peer('implicit_consumer', batch=batch, **how).seconds:,.0f}")


def replayed(bench: Bench, log: pd.DataFrame, cut: pd.Timestamp, merge: str) -> list[list[float]]:
    """For each invoice after the cut: whether its customer had one within three days, and both lists' NDCG@10."""
    bench = dataclasses.replace(bench, work=bench.work / f"replay-{cut.date()}")
    bench.work.mkdir(exist_ok=True)
    past, after = log[log.time < cut], log[(log.time >= cut) & (log.time < cut + FORTNIGHT)]
    past[["user", "item", "time"]].to_csv(bench.work / "past.csv", index=False)
    invoices = after.groupby("invoice").agg(user=("user", "first"), items=("item", list), time=("time", "first"))
    seen, last, scores = past.groupby("user").item.agg(set).to_dict(), dict[str, pd.Timestamp](), []
    settings = f"[stream]\nwindow = '15s'\n[realtime]\nmerge = '{merge}'"
    with served(bench, bench.work / "past.csv", settings) as (service, store):
        client, began = Client(service, store), time.perf_counter() + 1
        for user, items, when in invoices.sort_values("time").itertuples(index=False):
            time.sleep(max(0, began + 5 * ((when - cut) / pd.Timedelta(days=1)) - time.perf_counter()))
            own = seen.setdefault(user, set())
            live = [item["id"] for item in client.call(f"/v1/users/{user}/recommendations?count=100")["items"]]
            offline = client.stored(f"user:{user}") or client.stored("hot")
            # Neither list is blamed for what the customer has bought since it was made.
            if wanted := set(items) - own:
                pair = [ndcg([item for item in listed if item not in own], wanted) for listed in (offline, live)]
                scores.append([user in last and when - last[user] < pd.Timedelta(days=3), *pair])
            own.update(items)
            last[user], before = when, client.redis.get(f"recoflow:g1:fresh:{user}")
            events = [{"user": user, "item": item, "action": "view"} for item in items]
            client.call("/v1/events", json.dumps(events).encode())
            while client.redis.get(f"recoflow:g1:fresh:{user}") == before:
                time.sleep(0.002)
    return scores


def replay(bench: Bench) -> None:
    """Fortnights of Online Retail, at five seconds a day with the window scaled to match. Needs --data."""
    log, cuts = public_log(bench, "Online Retail"), [pd.Timestamp("2011-11-25") - back * FORTNIGHT for back in range(6)]
    table("Merge", "Fortnights", "Next invoices", "NDCG@10, offline", "Real time", "Gain")
    for merge in ("ranked", "head", "tail"):
        with ThreadPoolExecutor(len(cuts)) as pool:
            found = list(pool.map(functools.partial(replayed, bench, log, merge=merge), cuts))
        for name, scores in [("The last", np.array(found[0])), ("The last six", np.concatenate(found))]:
            _, offline, live = scores[scores[:, 0] == 1].T
            margin = 1.96 * np.std(live - offline) / np.sqrt(len(live)) / offline.mean()
            gain = f"{live.mean() / offline.mean() - 1:+.0%} ±{margin:.0%}"
            row(merge, name, len(live), f"{offline.mean():.3f}", f"{live.mean():.3f}", gain)
