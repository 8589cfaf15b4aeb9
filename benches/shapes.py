"""The shapes, sizes, data and instructions that nothing was tuned to."""

import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import LARGE, LAST_EVENT, SHAPES, Bench, beside, iteration_seconds, row, table
from rating import rate_row, rate_table
from training import ALPHA, REG, top_row, top_table, train_row, train_table

# For each public set: its file, how it is read, and the SQL of user, item, action and time in seconds.
PUBLIC = {
    "MovieLens 1M": ("ml-1m-ncf/ml-1m.train.rating", "header = false", "#1, #2, 'view', 1000000000"),
    "MovieLens, small": ("ml-latest-small/ratings.csv", "header = true", "#1, #2, 'view', #4"),
    "Online Retail": (
        "online-retail/online_retail.csv.gz",
        "header = true",
        "#7, 'sku-' || #2, 'purchase', epoch(#5::TIMESTAMP)::BIGINT",
    ),
    "Tmall": (
        "tmall-2014/t_alibaba_data.csv",
        "header = true",
        "#1, #2, ['view', 'purchase', 'favorite', 'cart'][#3::INT + 1], epoch(('2013-' || #4)::DATE)::BIGINT",
    ),
    "Taobao": (
        "taobao/UserBehavior.csv",
        "header = false",
        "#1, #2, MAP {'pv': 'view', 'fav': 'favorite', 'cart': 'cart', 'buy': 'purchase'}[#4], #5",
    ),
    "Book-Crossing": (
        "book-crossing/BX-Book-Ratings.csv",
        "header = false, encoding = 'latin-1', delim = ';', escape = '\\'",
        "#1, 'isbn-' || #2, 'view', 1000000000",
    ),
}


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
    """Training and top-N on odd shapes and ranks, as in `train` and `top`."""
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
    top_table()
    for name, ratings in odd.items():
        top_row(bench, name, ratings, sample=5_000)


def avx2(bench: Bench) -> None:
    """Training and top-N with recoflow and the peers' BLAS held to AVX2."""
    train_table()
    with bench.environment(RECOFLOW_ISA="avx2", OPENBLAS_CORETYPE="Haswell", FAISS_OPT_LEVEL="avx2"):
        for shape in LARGE:
            train_row(bench, shape, 64)
        top_table()
        top_row(bench, LARGE[0], bench.ratings(LARGE[0]))


def public(bench: Bench) -> None:
    """`rate`, `train` and `recommend` on six public logs, each as the same four columns. Needs --data."""
    ratings, settings = {}, bench.work / "undecayed.toml"
    settings.write_text('rating.half_life = "none"\n')
    rate_table()
    for number, (name, (file, how, columns)) in enumerate(PUBLIC.items()):
        log, ratings[name] = bench.work / f"public-{number}.csv", bench.work / f"public-{number}.parquet"
        rows = f"SELECT {columns} FROM read_csv('{bench.downloaded(file)}', all_varchar = true, {how})"
        duckdb.execute(f"""COPY (FROM ({rows}) log("user", item, action, time) WHERE "user" NOT NULL) TO '{log}'""")
        rate_row(bench, name, log, as_of=duckdb.execute(f"SELECT max(time) FROM '{log}'").fetchall()[0][0])
        # Without decay, which would leave little of a log that spans years.
        bench.once("rate", log, "--config", settings, "--out", ratings[name])
    train_table()
    for name, path in ratings.items():
        train_row(bench, name, 64, ratings=path)
    top_table()
    for name, path in ratings.items():
        top_row(bench, name, path, sample=10_000)


def scale(bench: Bench) -> None:
    """Users, items and events grow together, to 100 million ratings. Needs 8 GB of disk and 20 GB of memory."""
    ratings, model, lists = (bench.work / name for name in ("ratings.parquet", "model", "lists.parquet"))
    rows = []
    for times in (1, 3.3, 10.5):
        users, items, events = (int(size * times) for size in SHAPES[LARGE[0]])
        log = bench.log(users, items, events)
        rated, trained = bench.ours("rate", log, "--out", ratings), bench.ours("train", ratings, "--out", model)
        listed, count = bench.ours("recommend", model, "--top", 100, "--out", lists), rated.report["rating"]["ratings"]
        each = [f"{1e9 * iteration_seconds(trained) / count:.1f} ns", f"{trained.peak_mb * 2**20 / count:.0f}"]
        rows.append([f"{count:,}", rated, trained, *each, listed])
        lists.unlink()
        if 1 < times < 10:
            shutil.rmtree(log.parent)
    table("Ratings", "`rate`", "`train`", "An iteration, for each rating", "Bytes for each rating", "`recommend`")
    for cells in rows:
        row(*cells)

    training = {
        "rank": 64,
        "iterations": 10,
        "exact": False,
        "alpha": ALPHA,
        "reg": REG,
        "out": bench.work / "peer.npz",
    }
    peers = {
        "DuckDB": (rated, bench.peer("duckdb_rate", log=log, out=bench.work / "peer.parquet", as_of=LAST_EVENT)),
        "irspack": (trained, bench.peer("train", library="irspack", ratings=ratings, **training)),
        "implicit": (
            listed,
            bench.peer("top", library="implicit", ratings=ratings, model=model, count=100, sample=9000),
        ),
    }
    shutil.rmtree(log.parent)
    table("At the largest size", "Peer", "Speed", "Memory")
    for name, (ours, peer) in peers.items():
        row(name, peer, *beside(ours, peer))
