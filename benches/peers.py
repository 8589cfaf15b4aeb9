"""One task of one peer, on its best footing. Prints the seconds that the task took, as JSON.

Each task imports its own library, so that no other counts towards its memory.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

Report = dict[str, Any]
THREADS = len(os.sched_getaffinity(0))
WEIGHTS = {"view": 1.0, "favorite": 2.0, "cart": 3.0, "purchase": 5.0}
HALF_LIFE = 30 * 86_400


def train(
    library: str, ratings: str, out: str, rank: int, iterations: int, exact: bool, alpha: float, reg: float
) -> Report:
    """Pays for reading the file and building the matrix, but not for writing."""
    import numpy as np
    import threadpoolctl

    from models import read_ratings

    if library == "irspack":
        from irspack import IALSRecommender
    else:
        from implicit.cpu.als import AlternatingLeastSquares

    began = time.perf_counter()
    matrix = read_ratings(Path(ratings))[0]
    matrix.data *= alpha
    loaded = time.perf_counter()
    if library == "irspack":
        same_objective = {"loss_type": "ORIGINAL", "alpha0": 1, "nu": 0, "reg": reg}
        how = {"solver_type": "CHOLESKY" if exact else "CG", "train_epochs": iterations, "n_threads": THREADS}
        model = IALSRecommender(matrix, n_components=rank, **same_objective, **how).learn()
        users, items = model.get_user_embedding(), model.get_item_embedding()
    else:
        matrix.data += 1
        with threadpoolctl.threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(rank, reg, iterations=iterations, use_cg=not exact, num_threads=THREADS)
            model.fit(matrix, show_progress=False)
        users, items = model.user_factors, model.item_factors
    ended = time.perf_counter()
    np.savez(out, users=users, items=items)
    return {"seconds": ended - began, "iteration": (ended - loaded) / iterations}


def top(library: str, ratings: str, model: str, count: int, sample: int) -> Report:
    """Starts and ends in memory. Times about `sample` users, and scales that to all."""
    import numpy as np

    from models import read_factors, read_ratings

    matrix, user_ids, item_ids = read_ratings(Path(ratings))
    users, items = read_factors(Path(model, "users"), user_ids), read_factors(Path(model, "items"), item_ids)
    rows = np.arange(0, len(users), max(1, len(users) // sample))
    seen = matrix[rows]
    if library == "implicit":
        from implicit.cpu.als import AlternatingLeastSquares

        recommender = AlternatingLeastSquares(users.shape[1], num_threads=THREADS)
        recommender.user_factors, recommender.item_factors = users, items
        began = time.perf_counter()
        lists, scores = recommender.recommend(rows, seen, N=count)
    else:
        import faiss

        # It is spared the removal of seen items.
        index = faiss.IndexFlatIP(items.shape[1])
        index.add(items)
        began = time.perf_counter()
        scores, lists = index.search(users[rows], count)
    seconds = (time.perf_counter() - began) * len(users) / len(rows)
    some = {
        user_ids[row].as_py(): dict(zip(item_ids.take(found).to_pylist(), worth.tolist(), strict=True))
        for row, found, worth in zip(rows[:200], lists, scores, strict=False)
    }
    return {"seconds": seconds, "lists": some}


def machine() -> Report:
    """The best of ten large matrix products, and of ten passes over a matrix of 2 GB."""
    import timeit

    import numpy as np

    square, tall = np.ones((4096, 4096), np.float32), np.ones((1 << 17, 4096), np.float32)
    product, scan = (
        min(timeit.repeat(work, number=1, repeat=10))
        for work in (lambda: square @ tall[:4096], lambda: tall @ square[0])
    )
    return {"seconds": 10, "flops": 2 * 4096**3 / product, "bandwidth": tall.nbytes / scan}


def rating_query(table: str, as_of: int) -> str:
    weight = (
        "CASE action " + " ".join(f"WHEN '{name}' THEN {value}::DOUBLE" for name, value in WEIGHTS.items()) + " END"
    )
    rating = f"ln(1 + sum({weight} * pow(2, (time - {as_of}) / {HALF_LIFE})))::FLOAT"
    return f'SELECT "user", item, {rating} AS rating FROM {table} GROUP BY 1, 2'


def duckdb_rate(log: str, out: str, as_of: int) -> Report:
    """Is told the as-of time, which spares it a pass."""
    import duckdb

    connection = duckdb.connect(config={"threads": THREADS, "preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    began = time.perf_counter()
    connection.execute(f"COPY ({rating_query(repr(log), as_of)}) TO '{out}'")
    return {"seconds": time.perf_counter() - began}


def polars_rate(log: str, out: str, as_of: int, engine: Any) -> Report:
    import polars as pl

    began = time.perf_counter()
    scanners: dict[str, Callable[[str], Any]] = {".parquet": pl.scan_parquet, ".jsonl": pl.scan_ndjson}
    events = scanners.get(Path(log).suffix, pl.scan_csv)(log)
    decay = ((pl.col("time") - as_of) * (0.6931471805599453 / HALF_LIFE)).exp()
    worth = events.select("user", "item", rating=pl.col("action").replace_strict(WEIGHTS) * decay)
    sums = worth.group_by("user", "item").agg(pl.col("rating").sum())
    sums.with_columns(pl.col("rating").log1p().cast(pl.Float32)).sink_parquet(out, compression="lz4", engine=engine)
    return {"seconds": time.perf_counter() - began}


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(f"local[{THREADS}]").config("spark.driver.memory", "12g")
    return builder.config("spark.ui.enabled", "false").config("spark.sql.shuffle.partitions", THREADS).getOrCreate()


def spark_train(ratings: str, out: str, rank: int, iterations: int, reg: float, nonnegative: bool) -> Report:
    """Explicit ALS. The JVM has started, and is warm from a small fit."""
    from pyspark.ml.recommendation import ALS

    spark = spark_session()
    frame = spark.read.parquet(ratings).selectExpr("int(user) AS user", "int(item) AS item", "rating")
    als = ALS(rank=rank, regParam=reg, nonnegative=nonnegative, numUserBlocks=THREADS, numItemBlocks=THREADS)
    als.setMaxIter(1).fit(frame.limit(20_000))
    began = time.perf_counter()
    model = als.setMaxIter(iterations).fit(frame)
    seconds = time.perf_counter() - began
    model.write().overwrite().save(out)
    return {"seconds": seconds}


def glue(log: str, port: int, as_of: int) -> Report:
    """The whole job from the fastest library for each step, with no file between them."""
    import duckdb
    import numpy as np
    import redis
    from implicit.cpu.als import AlternatingLeastSquares
    from irspack import IALSRecommender
    from scipy.sparse import csr_matrix

    began = time.perf_counter()
    connection = duckdb.connect(config={"threads": THREADS, "preserve_insertion_order": False})
    rated = connection.execute("SET enable_progress_bar = false").execute(rating_query(repr(log), as_of)).fetchnumpy()
    # The ids are small numbers, which spares it an index.
    matrix = csr_matrix((10 * rated["rating"], (rated["user"], rated["item"])))
    same_objective = {"loss_type": "ORIGINAL", "alpha0": 1, "nu": 0, "reg": 20}
    model = IALSRecommender(matrix, n_components=64, train_epochs=10, n_threads=THREADS, **same_objective).learn()
    recommender, users = AlternatingLeastSquares(64, num_threads=THREADS), np.flatnonzero(matrix.getnnz(axis=1))
    recommender.user_factors, recommender.item_factors = model.get_user_embedding(), model.get_item_embedding()
    lists, names = (
        recommender.recommend(users, matrix[users], N=100)[0],
        np.arange(matrix.shape[1]).astype(str).astype(object),
    )
    store = redis.Redis("127.0.0.1", port)
    for at in range(0, len(users), 1000):
        store.mset(
            {
                f"glue:{user}": json.dumps(listed)
                for user, listed in zip(users[at : at + 1000], names[lists[at : at + 1000]].tolist(), strict=True)
            }
        )
    return {"seconds": time.perf_counter() - began}


def spark_job(log: str, port: int, as_of: int) -> Report:
    """The whole job. The JVM has started, and Spark is spared the removal of seen items."""
    from pyspark.ml.recommendation import ALS

    def publish(rows: Any) -> None:
        import redis

        store = redis.Redis("127.0.0.1", port)
        while some := list(itertools.islice(rows, 1000)):
            store.mset({f"spark:{user}": listed for user, listed in some})

    spark = spark_session()
    began = time.perf_counter()
    spark.read.csv(log, "user INT, item INT, action STRING, time LONG", header=True).createTempView("log")
    ratings = spark.sql(rating_query("log", as_of).replace('"user"', "`user`")).cache()
    model = ALS(rank=64, maxIter=10, alpha=10, implicitPrefs=True, numUserBlocks=THREADS, numItemBlocks=THREADS).fit(
        ratings
    )
    lists = model.recommendForAllUsers(100).selectExpr("`user`", "to_json(CAST(recommendations.item AS ARRAY<STRING>))")
    lists.foreachPartition(publish)
    return {"seconds": time.perf_counter() - began}


def tuned_irspack(log: str, days: int, users: list[str]) -> Report:
    """Times 18 settings, scored on the log's last days. The best is then trained on all of it, untimed."""
    import numpy as np
    import pandas as pd
    from irspack import Evaluator, IALSRecommender
    from scipy.sparse import csr_matrix

    events = pd.read_csv(log, dtype=str).astype({"time": "datetime64[s]"})
    (rows, user_ids), (columns, item_ids) = pd.factorize(events.user), pd.factorize(events.item)

    def matrix(kept: Any) -> Any:
        return csr_matrix((np.ones(kept.sum()), (rows[kept], columns[kept])), (len(user_ids), len(item_ids))).sign()

    def fit(liked: Any, rank: int, alpha0: float, reg: float) -> Any:
        return IALSRecommender(liked, rank, alpha0, reg, train_epochs=8, n_threads=THREADS).learn()

    is_early = (events.time < events.time.max() - pd.Timedelta(days=days)).to_numpy()
    early, whole = matrix(is_early), matrix(is_early | True)
    new = csr_matrix((whole - early).multiply((early.getnnz(axis=1) > 0)[:, None]))
    new.eliminate_zeros()
    judge, grid = (
        Evaluator(new, cutoff=10, n_threads=THREADS),
        itertools.product((16, 64, 128), (0.03, 0.1, 0.3), (3e-3, 3e-2)),
    )
    began = time.perf_counter()
    best = max(grid, key=lambda settings: judge.get_score(fit(early, *settings))["ndcg"])
    seconds = time.perf_counter() - began
    scores = fit(whole, *best).get_score_remove_seen(user_ids.get_indexer(users))
    return {
        "seconds": seconds,
        "lists": {user: list(item_ids[np.argsort(-each)[:10]]) for user, each in zip(users, scores, strict=True)},
    }


def implicit_consumer(ratings: str, model: str, events: str, port: int, batch: int) -> Report:
    """Reads a Redis stream, folds each user in again, and writes their top 100 with the item's five neighbours first.

    The histories are in its memory, the neighbours are known beforehand, and the events of one read are coalesced.
    """
    import numpy as np
    import pandas as pd
    import redis
    import threadpoolctl
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    from models import read_factors, read_ratings

    matrix, user_ids, item_ids = read_ratings(Path(ratings))
    matrix.data = 1 + 10 * matrix.data
    als = AlternatingLeastSquares(64, 20, num_threads=THREADS)
    als.user_factors, als.item_factors = (
        read_factors(Path(model, "users"), user_ids),
        read_factors(Path(model, "items"), item_ids),
    )
    names, rows = np.array(item_ids.to_pylist()), {user: row for row, user in enumerate(user_ids.to_pylist())}
    columns, near = (
        {item: column for column, item in enumerate(names)},
        als.similar_items(np.arange(len(names)), N=6)[0][:, 1:],
    )
    store, recent, cursor = redis.Redis("127.0.0.1", port, decode_responses=True), dict[str, dict[int, float]](), "0"
    with store.pipeline(transaction=False) as pipe:
        pipe.delete("peer:events")
        for event in pd.read_parquet(events).to_dict("records"):
            pipe.xadd("peer:events", event)
        pipe.execute()

    threadpoolctl.threadpool_limits(1, "blas")
    began = time.perf_counter()
    while entries := cast(Any, store.xrange("peer:events", f"({cursor}", count=batch)):
        cursor, touched = entries[-1][0], {}
        for _, event in entries:
            if event["user"] in rows and event["item"] in columns:
                own, column = recent.setdefault(event["user"], {}), columns[event["item"]]
                own[column], touched[event["user"]] = own.get(column, 0) + 10 * WEIGHTS[event["action"]], column
        if not touched:
            continue
        cells = [(at, column, weight) for at, user in enumerate(touched) for column, weight in recent[user].items()]
        places, items, weights = zip(*cells, strict=True)
        users = np.array([rows[user] for user in touched])
        liked = matrix[users] + csr_matrix((weights, (places, items)), (len(users), len(names)), dtype=np.float32)
        lists = als.recommend(users, liked, N=95, recalculate_user=True)[0]
        with store.pipeline(transaction=False) as pipe:
            for (user, column), listed in zip(touched.items(), lists, strict=True):
                pipe.set(f"peer:live:{user}", json.dumps(names[np.r_[near[column], listed]].tolist()), ex=259_200)
            pipe.execute()
    return {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
