"""Whole jobs, from a log to lists in Redis, and the shapes and sizes that nothing was tuned to."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import redis

from harness import LARGE, LAST_EVENT, SHAPES, Bench, Run, iteration_seconds, row, table
from serving import listening
from training import train_row, train_table


def whole(bench: Bench) -> None:
    """A log to lists of 100 in Redis, by plain ALS at rank 64. Needs redis-server, and Java for Spark."""
    table("Shape", "recoflow", "DuckDB, irspack, implicit, redis-py", "Ratio", "Spark", "Ratio", "Items in common")
    for shape in list(SHAPES)[:2]:
        log = bench.log(*SHAPES[shape])
        with listening("redis-server", "--bind", "127.0.0.1", "--save", "", "--port", "PORT") as server:
            store, url = redis.Redis("127.0.0.1", server.port), f"redis://127.0.0.1:{server.port}"

            def run(store: redis.Redis = store, flags: tuple[object, ...] = (log, "--store", url)) -> Run:
                store.flushall()
                return bench.once("run", *flags, "--ranking", "als")

            ours = bench.median(run)
            peers = [bench.peer(task, log=log, port=server.port, as_of=LAST_EVENT) for task in ("glue", "spark_job")]
            keys = [[f"recoflow:g1:user:{user}", f"glue:{user}"] for user in range(1, 500)]
            lists = [[set(json.loads(found or "[]")) for found in store.mget(pair)] for pair in keys]
        common = sum(len(a & b) for a, b in lists) / sum(len(b) for _, b in lists)
        row(
            shape,
            ours,
            *[cell for peer in peers for cell in (peer, f"{peer.seconds / ours.seconds:.1f}×")],
            f"{common:.0%}",
        )


def odd_ratings(bench: Bench, name: str, users: int, items: int, each: float, bestseller: bool = False) -> Path:
    """Long-tailed items, and about `each` ratings by every user."""
    path, random = bench.work / f"ratings-{name.replace(' ', '-')}.parquet", np.random.default_rng(0)
    rows = np.repeat(np.arange(users), 1 + random.poisson(each - 1, users))
    columns = (items * random.random(len(rows)) ** 3).astype(np.int64)
    if bestseller:
        rows, columns = np.r_[rows, np.arange(users)], np.r_[columns, np.zeros(users, np.int64)]
    rows, columns = np.divmod(np.unique(rows * items + columns), items)
    ids = {"user": pa.array(rows).cast(pa.string()), "item": pa.array(columns).cast(pa.string())}
    pq.write_table(pa.table(ids | {"rating": random.uniform(0.2, 2, len(rows)).astype(np.float32)}), path)
    return path


def shapes(bench: Bench) -> None:
    """Training on odd shapes and ranks, as in `train`."""
    train_table()
    odd = {
        "one item that everyone has": odd_ratings(bench, "bestseller", 200_000, 20_000, 10, bestseller=True),
        "one or two ratings a user": odd_ratings(bench, "short", 600_000, 30_000, 1.5),
        "far more items than users": odd_ratings(bench, "wide", 5_000, 600_000, 400),
    }
    for name, ratings in odd.items():
        train_row(bench, name, 64, ratings=ratings)
    for rank in (10, 50, 100):
        train_row(bench, LARGE[0], rank)


def avx2(bench: Bench) -> None:
    """Training with recoflow held to AVX2. The peers' wheels use no more than that in their own loops."""
    train_table()
    with bench.environment(RECOFLOW_ISA="avx2", OPENBLAS_CORETYPE="Haswell"):
        for shape in LARGE:
            train_row(bench, shape, 64)


def scale(bench: Bench) -> None:
    """Training at rank 64 as users, items and events grow together. Needs 6 GB of disk."""
    table("Ratings", "`rate`", "`train`", "An iteration", "For each rating", "Bytes for each rating")
    for times in (1, 3.5, 11):
        users, items, events = (int(size * times) for size in SHAPES[LARGE[0]])
        log, ratings = bench.log(users, items, events), bench.work / "ratings.parquet"
        rated, trained = (
            bench.once("rate", log, "--out", ratings),
            bench.once("train", ratings, "--out", bench.work / "model"),
        )
        count, each = rated.report["rating"]["ratings"], iteration_seconds(trained)
        row(
            f"{count:,}",
            rated,
            trained,
            f"{each:.2f} s",
            f"{1e9 * each / count:.1f} ns",
            f"{trained.peak_mb * 2**20 / count:.0f}",
        )
        if times > 1:
            shutil.rmtree(log.parent)
