"""The whole job, from a log to lists in Redis, beside Spark and beside the fastest library for each step."""

import json
import shutil

import redis

from harness import LAST_EVENT, SHAPES, Bench, Run, beside, row, table
from servers import redis_server


def whole(bench: Bench) -> None:
    """A log to lists of 100 in Redis, by plain ALS at rank 64. Needs redis-server, and Java for Spark."""
    table("Shape", "recoflow", "Libraries", "Speed", "Memory", "Items in common", "Spark", "Speed")
    for shape in list(SHAPES)[:2]:
        log = bench.log(*SHAPES[shape])
        with redis_server() as server:
            store, url = redis.Redis("127.0.0.1", server.port), f"redis://127.0.0.1:{server.port}"

            def run(store: redis.Redis = store, flags: tuple[object, ...] = (log, "--store", url)) -> Run:
                store.flushall()
                shutil.rmtree(bench.work / "data", ignore_errors=True)
                return bench.once("run", *flags, "--ranking", "als", "--alpha", 10, "--regularization", 20)

            ours = bench.median(run)
            how = {"log": log, "port": server.port, "as_of": LAST_EVENT}
            glue, spark = bench.peer("glue", **how), bench.peer("spark_job", **how)
            keys = [[f"recoflow:g1:user:{user}", f"glue:{user}"] for user in range(1, 500)]
            lists = [[set(json.loads(found or "[]")) for found in store.mget(pair)] for pair in keys]
        common = sum(len(a & b) for a, b in lists) / sum(len(b) for _, b in lists)
        row(shape, ours, glue, *beside(ours, glue), f"{common:.0%}", f"{spark.seconds:.0f} s", beside(ours, spark)[0])
