"""The whole job, from a log to lists in Redis, beside Spark and beside the fastest library for each step."""

import json
import shutil

import redis

from harness import LAST_EVENT, SHAPES, Bench, Run, beside, row, table
from servers import redis_server

OURS = "recoflow:g1:user:"


def some_lists(store: redis.Redis, scope: str) -> set[tuple[int, str]]:
    found = store.mget([f"{scope}{user}" for user in range(500)])
    return {(user, item) for user, items in enumerate(found) for item in json.loads(items or "[]")}


def whole(bench: Bench) -> None:
    """A log to lists of 100 in Redis, by plain ALS at rank 64. Needs redis-server, and Java for Spark."""
    table("Shape", "recoflow", "Libraries", "Speed", "Memory", "Items in common", "With another seed", "Spark", "Speed")
    for shape in list(SHAPES)[:2]:
        log = bench.log(*SHAPES[shape])
        with redis_server() as server:
            store, url = redis.Redis("127.0.0.1", server.port), f"redis://127.0.0.1:{server.port}"

            def run(
                seed: int = 0, store: redis.Redis = store, flags: tuple[object, ...] = (log, "--store", url)
            ) -> Run:
                store.flushall()
                shutil.rmtree(bench.work / "data", ignore_errors=True)
                plain = ["--ranking", "als", "--alpha", 10, "--regularization", 20]
                return bench.once("run", *flags, *plain, "--seed", seed)

            run(seed=1)
            reseeded, ours = some_lists(store, OURS), bench.median(run)
            how = {"log": log, "port": server.port, "as_of": LAST_EVENT}
            glue, spark = bench.peer("glue", **how), bench.peer("spark_job", **how)
            listed = some_lists(store, OURS)
            common = [f"{len(listed & other) / len(other):.0%}" for other in (some_lists(store, "glue:"), reseeded)]
        row(shape, ours, glue, *beside(ours, glue), *common, f"{spark.seconds:.0f} s", beside(ours, spark)[0])
