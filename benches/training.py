"""Training and top-N beside irspack, implicit, faiss and Spark, on one machine and on workers."""

import math
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import LARGE, SHAPES, Bench, Run, beside, iteration_seconds, row, table
from models import loss, read_factors, read_ratings, rmse

ALPHA, REG = 10.0, 20.0


def train_row(bench: Bench, shape: str, rank: int, exact: bool = False, ratings: Path | None = None) -> None:
    iterations = 3 if exact else 10
    ratings, model, saved = ratings or bench.ratings(shape), bench.work / "model", bench.work / "peer.npz"
    flags = ["--rank", rank, "--iterations", iterations, "--alpha", ALPHA, "--regularization", REG]
    ours = bench.ours("train", ratings, "--out", model, *flags, "--solver", "exact" if exact else "cg")
    matrix, users, items = read_ratings(ratings)
    our_loss = loss(matrix, read_factors(model / "users", users), read_factors(model / "items", items), ALPHA, REG)
    peers, losses = [], []
    for library in ("irspack", "implicit"):
        how = {"rank": rank, "iterations": iterations, "exact": exact, "alpha": ALPHA, "reg": REG}
        peers.append(bench.peer("train", library=library, ratings=ratings, out=saved, **how))
        with np.load(saved) as factors:
            losses.append(loss(matrix, factors["users"], factors["items"], ALPHA, REG))
    each = min(peer.report["iteration"] for peer in peers) / iteration_seconds(ours)
    row(shape, rank, ours, *peers, *beside(ours, *peers), f"{each:.1f}×", f"{our_loss / min(losses) - 1:+.3%}")


def train_table() -> None:
    table("Shape", "Rank", "recoflow", "irspack", "implicit", "Speed", "Memory", "An iteration", "Loss")


def train(bench: Bench) -> None:
    """Ten iterations of conjugate gradient, from ratings file to model folder."""
    train_table()
    for shape, rank in [("6k x 3.7k", 64), *[(shape, rank) for shape in LARGE for rank in (64, 128)]]:
        train_row(bench, shape, rank)


def exact(bench: Bench) -> None:
    """Three iterations of the Cholesky solvers."""
    train_table()
    train_row(bench, LARGE[0], 64, exact=True)


def ranks(bench: Bench) -> None:
    """Seconds an iteration by rank and solver, on the 138k x 27k shape."""
    solvers = ["cg", "exact", "nonnegative"]
    table("Rank", *solvers)
    for rank in (10, 32, 64, 100, 128, 256):
        flags = ["--out", bench.work / "model", "--rank", rank, "--iterations", 3]
        runs = [bench.once("train", bench.ratings(LARGE[0]), *flags, "--solver", solver) for solver in solvers]
        row(rank, *[f"{iteration_seconds(run):.3f} s" for run in runs])


def top_row(bench: Bench, shape: str, ratings: Path, sample: int = 25_000) -> None:
    model, lists = bench.work / "model", bench.work / "lists.parquet"
    bench.once("train", ratings, "--out", model)
    ours = bench.ours("recommend", model, "--top", 100, "--out", lists)
    how = {"ratings": ratings, "model": model, "count": 100, "sample": sample}
    peers = [bench.peer("top", library=library, **how) for library in ("implicit", "faiss")]
    theirs = peers[0].report["lists"]
    found = pq.read_table(lists, filters=[("user", "in", list(theirs))]).to_pydict()
    listed = set(zip(found["user"], found["item"], strict=True))
    last = dict(zip(found["user"], found["score"], strict=True))
    # Of items that tie for the last places, either may be listed.
    agrees = [
        (user, item) in listed or math.isclose(score, last[user], rel_tol=1e-5)
        for user, items in theirs.items()
        for item, score in items.items()
    ]
    row(shape, ours, *peers, *beside(ours, *peers), f"{statistics.mean(agrees):.2%}")


def top_table() -> None:
    table("Shape", "recoflow", "implicit", "faiss", "Speed", "Memory", "Items in common")


def top(bench: Bench) -> None:
    """Top 100 at rank 64, from model folder to lists file."""
    top_table()
    for shape in SHAPES:
        top_row(bench, shape, bench.ratings(shape))


def spark(bench: Bench) -> None:
    """Five iterations of explicit ALS at rank 64, on the 6k x 3.7k and 138k x 27k shapes. Needs Java."""
    table("Shape", "Solver", "recoflow", "Spark", "Ratio", "RMSE, ours", "RMSE, Spark's")
    for shape in list(SHAPES)[:2]:
        ratings, model, theirs = bench.ratings(shape), bench.work / "model", bench.work / "spark-model"
        matrix, users, items = read_ratings(ratings)
        for solver in ("exact", "nonnegative"):
            flags = ["--objective", "spark-explicit", "--solver", solver, "--iterations", 5, "--regularization", 0.05]
            ours = bench.ours("train", ratings, "--out", model, *flags)
            how = {"rank": 64, "iterations": 5, "reg": 0.05, "nonnegative": solver == "nonnegative"}
            peer = bench.peer("spark_train", ratings=ratings, out=theirs, **how)
            sides = [
                (model / "users", model / "items", "factors"),
                (theirs / "userFactors", theirs / "itemFactors", "features"),
            ]
            errors = [rmse(matrix, read_factors(x, users, name), read_factors(y, items, name)) for x, y, name in sides]
            row(
                shape,
                solver,
                ours,
                f"{peer.seconds:.1f} s",
                f"{peer.seconds / ours.seconds:.0f}×",
                *[f"{e:.4f}" for e in errors],
            )


def ials(bench: Bench) -> None:
    """The MovieLens 1M row of "Revisiting the Performance of iALS". Needs --data, with a folder ml-1m-ncf in it."""
    folder, model = bench.downloaded("ml-1m-ncf"), bench.work / "model"
    lines = [line.split() for line in (folder / "ml-1m.test.negative").read_text().splitlines()]
    cases = [(*line[0].strip("()").split(","), *line[1:]) for line in lines]
    pairs, scored, ratings = bench.work / "pairs.parquet", bench.work / "scores.parquet", bench.work / "ml-1m.csv"
    pq.write_table(
        pa.table({"user": [c[0] for c in cases for _ in c[1:]], "item": [i for c in cases for i in c[1:]]}), pairs
    )
    # The original file also has stars and times, which the paper does not use.
    train_lines = (folder / "ml-1m.train.rating").read_text().splitlines()
    ratings.write_text("user,item\n" + "".join(",".join(line.split()[:2]) + "\n" for line in train_lines))
    table("Seed", "HR@10", "NDCG@10")
    for seed in range(3):
        flags = [
            "--rank",
            64,
            "--regularization",
            0.007,
            "--unobserved-weight",
            0.3,
            "--iterations",
            12,
            "--seed",
            seed,
        ]
        bench.once("train", ratings, "--out", model, "--objective", "ials", *flags)
        bench.once("score", model, pairs, "--out", scored)
        found = pq.read_table(scored).to_pydict()
        score = dict(zip(zip(found["user"], found["item"], strict=True), found["score"], strict=True))
        # An item without factors scores zero, and ties count against the model.
        rows = np.array([[score.get((case[0], item), 0.0) for item in case[1:]] for case in cases])
        ahead = (rows[:, 1:] >= rows[:, :1]).sum(axis=1)
        row(seed, f"{(ahead < 10).mean():.4f}", f"{((ahead < 10) / np.log2(ahead + 2)).mean():.4f}")


@contextmanager
def workers(bench: Bench, count: int) -> Iterator[str]:
    command = [str(bench.binary), "worker", "--listen", "127.0.0.1:0", "--threads", "1"]
    started = [subprocess.Popen(command, cwd=bench.work, stderr=subprocess.PIPE, text=True) for _ in range(count)]
    try:
        yield ",".join(worker.stderr.readline().split()[2].rstrip(",") for worker in started if worker.stderr)
    finally:
        for worker in started:
            worker.kill()
            worker.wait()


def cluster(bench: Bench) -> None:
    """Training on one-thread workers on this host, beside one process with two threads."""
    table("Shape", "Rank", "Where", "Time", "Speed", "Waves", "Largest peak", "Sent by all")
    for shape, rank, count, budgets in [(LARGE[0], 64, 2, ["4GB"]), (LARGE[1], 128, 4, ["4GB", "32MB"])]:
        job = ["train", bench.ratings(shape), "--out", bench.work / "model", "--rank", rank]
        alone = bench.ours(*job, "--threads", 2)
        row(shape, rank, "one process", f"{alone.seconds:.2f} s", "1×", "", f"{alone.peak_mb:,.0f} MB", "")
        for budget in budgets:
            with workers(bench, count) as addresses:
                run: Run = bench.ours(*job, "--workers", addresses, "--memory", budget)
            peak = max(worker["peak_memory_bytes"] for worker in run.report["workers"]) >> 20
            sent = sum(worker["bytes_sent"] for worker in run.report["workers"]) >> 20
            where, speed = f"{count} workers, {budget}", f"{alone.seconds / run.seconds:.2f}×"
            row(
                shape,
                rank,
                where,
                f"{run.seconds:.2f} s",
                speed,
                run.report["training"]["waves"],
                f"{peak:,} MB",
                f"{sent:,} MB",
            )
