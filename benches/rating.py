"""Logs to ratings, beside DuckDB and Polars."""

import gzip
import shutil
from pathlib import Path

import duckdb

from harness import LAST_EVENT, SHAPES, Bench, beside, row, table

ENGINES = ("streaming", "in-memory")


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
    """Relative to the rating, or to 1e-6. A pair that only one table has is an infinite difference."""
    query = f"""SELECT max(coalesce(abs(a.rating - b.rating) / greatest(b.rating, 1e-6), 'inf'))
                FROM '{ours}' a FULL JOIN '{theirs}' b ON a."user" = b."user"::VARCHAR AND a.item = b.item::VARCHAR"""
    return float(duckdb.connect().execute("SET enable_progress_bar = false").execute(query).fetchall()[0][0])


def rate_row(bench: Bench, name: str, log: Path, as_of: int = LAST_EVENT, engines: tuple[str, ...] = ENGINES) -> None:
    ratings, theirs = bench.work / "ratings.parquet", bench.work / "peer.parquet"
    ours, how = bench.ours("rate", log, "--out", ratings), {"log": log, "out": theirs, "as_of": as_of}
    polars = min((bench.peer("polars_rate", engine=engine, **how) for engine in engines), key=lambda run: run.seconds)
    peers = [bench.peer("duckdb_rate", **how), polars]
    row(name, ours, *peers, *beside(ours, *peers), f"{largest_difference(ratings, theirs):.0e}")


def rate_table() -> None:
    table("Log", "recoflow", "DuckDB", "Polars", "Speed", "Memory", "Largest difference")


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
    rate_table()
    for name, log in ({"CSV, 1 million events": bench.log(*SHAPES["6k x 3.7k"])} | logs).items():
        rate_row(bench, name, log)


def long_log(bench: Bench) -> None:
    """Memory as a log grows to 200 million events over the same users and items. Needs 12 GB of disk."""
    table("Events", "Pairs", "recoflow")
    for events in (20_000_000, 60_000_000, 200_000_000):
        log = bench.log(20_000, 1_000, events)
        ours = bench.once("rate", log, "--out", bench.work / "ratings.parquet")
        row(f"{events:,}", f"{ours.report['rating']['ratings']:,}", ours)
        shutil.rmtree(log.parent)
