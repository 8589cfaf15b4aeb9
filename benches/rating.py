"""Logs to ratings, beside DuckDB and Polars."""

import gzip
import shutil
from pathlib import Path

import duckdb

from harness import LAST_EVENT, Bench, row, table


def many_files(bench: Bench, log: Path) -> Path:
    """A log as a thousand files."""
    folder = bench.work / "many"
    if not folder.exists():
        parts = f"SELECT *, (row_number() OVER () - 1) // 20000 AS part FROM '{log}'"
        duckdb.connect().execute("SET enable_progress_bar = false").execute(
            f"COPY ({parts}) TO '{folder}' (FORMAT csv, PARTITION_BY part)"
        )
        for number, file in enumerate(sorted(folder.glob("*/*.csv"))):
            file.rename(folder / f"{number}.csv")
    return folder / "*.csv"


def largest_difference(ours: Path, theirs: Path) -> float:
    """Of two ratings tables, relative to the rating. A pair that only one has is an infinite difference."""
    query = f"""SELECT max(coalesce(abs(a.rating - b.rating) / b.rating, 'inf')) FROM '{ours}' a FULL JOIN '{theirs}' b
                ON a."user" = b."user"::VARCHAR AND a.item = b.item::VARCHAR"""
    return float(duckdb.connect().execute("SET enable_progress_bar = false").execute(query).fetchall()[0][0])


def rate(bench: Bench) -> None:
    """20 million events to decayed ratings in Parquet."""
    sizes = (1_000_000, 150_000, 20_000_000)
    plain = bench.log(*sizes)
    packed, typed = bench.work / "events.csv.gz", bench.work / "events.parquet"
    if not typed.exists():
        with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as target:
            shutil.copyfileobj(source, target)
        duckdb.connect().execute("SET enable_progress_bar = false").execute(f"COPY (FROM '{plain}') TO '{typed}'")
    logs = {"CSV, number ids": plain, "CSV, text ids": bench.log(*sizes, ids="text"), "CSV, gzip": packed}
    logs |= {"JSON Lines": bench.log(*sizes, kind="jsonl"), "Parquet": typed}
    logs |= {"CSV, UUIDs": bench.log(*sizes, ids="uuid"), "CSV, 1,000 files": many_files(bench, plain)}
    table("Log", "recoflow", "DuckDB", "Polars", "Ratio", "Largest difference")
    ratings, theirs = bench.work / "ratings.parquet", bench.work / "peer.parquet"
    for name, log in logs.items():
        ours = bench.ours("rate", log, "--out", ratings)
        how = {"log": log, "out": theirs, "as_of": LAST_EVENT}
        engines = [bench.peer("polars_rate", engine=engine, **how) for engine in ("streaming", "in-memory")]
        peers = [bench.peer("duckdb_rate", **how), min(engines, key=lambda run: run.seconds)]
        ratio = min(peer.seconds for peer in peers) / ours.seconds
        row(name, ours, *peers, f"{ratio:.1f}×", f"{largest_difference(ratings, theirs):.0e}")


def long_log(bench: Bench) -> None:
    """Memory as a log grows to 200 million events over the same users and items. Needs 12 GB of disk."""
    table("Events", "Pairs", "recoflow")
    for events in (20_000_000, 60_000_000, 200_000_000):
        log = bench.log(20_000, 1_000, events)
        ours = bench.once("rate", log, "--out", bench.work / "ratings.parquet")
        row(f"{events:,}", f"{ours.report['rating']['ratings']:,}", ours)
        shutil.rmtree(log.parent)
