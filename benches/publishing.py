"""`recoflow publish` beside `redis-cli --pipe` on the same values, already encoded. It needs redis-server."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

from harness import Bench, Run, row, table
from servers import output, redis_server


def lists(bench: Bench, users: int, top: int) -> Path:
    path, model = bench.work / f"lists-{users}-{top}.parquet", bench.work / f"model-{users}"
    if not model.exists():
        # Some generated users have no event, so a few more are asked for.
        log, ratings = bench.log(users * 115 // 100, 27_000, users * 8), bench.work / "ratings.parquet"
        bench.once("rate", log, "--out", ratings)
        bench.once("train", ratings, "--rank", 16, "--iterations", 2, "--out", model)
    if not path.exists():
        bench.once("recommend", model, "--top", top, "--out", path)
    return path


def commands(source: Path) -> Path:
    """One SET for each list, in Redis's protocol."""
    path = source.with_suffix(".resp")
    if not path.exists():
        query = """SELECT 'recoflow:g1:user:' || "user", to_json(list(item ORDER BY rank))
                   FROM read_parquet(?) GROUP BY 1"""
        found = duckdb.execute(query, [str(source)])
        with path.open("w", newline="") as file:
            while some := found.fetchmany(10_000):
                file.writelines(f"*3\r\n$3\r\nSET\r\n${len(k)}\r\n{k}\r\n${len(v)}\r\n{v}\r\n" for k, v in some)
    return path


def compare(bench: Bench, port: int, source: Path, top: int) -> None:
    def ask(*words: object) -> str:
        return output("redis-cli", "-p", port, *words)

    def used() -> int:
        return int(ask("INFO", "memory").split("used_memory:")[1].split()[0])

    def pipe() -> Run:
        ask("FLUSHALL")
        with commands(source).open("rb") as file:
            began = time.perf_counter()
            subprocess.run(["redis-cli", "-p", str(port), "--pipe"], stdin=file, capture_output=True, check=True)
        return Run(time.perf_counter() - began, 0, {})

    def publish() -> Run:
        return bench.once("publish", source, "--store", f"redis://127.0.0.1:{port}")

    def first() -> Run:
        ask("FLUSHALL")
        return publish()

    ask("FLUSHALL")
    empty, peer = used(), bench.median(pipe)
    key = ask("RANDOMKEY").strip()
    value, ours = ask("GET", key), bench.median(first)
    users, size = ours.report["published"]["users"], used() - empty
    assert ask("GET", key) == value, f"the two differ on {key}"
    publish()
    later = bench.median(publish)
    rates = [f"{users / run.seconds:,.0f}" for run in (ours, peer)]
    row(f"{users:,}", top, ours, *rates, f"{peer.seconds / ours.seconds:.2f}×", f"{later.seconds:.2f} s", size // users)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/recoflow"))
    parser.add_argument("--work", type=Path, help="a folder that keeps the inputs for the next time")
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--top", type=int, nargs="*", default=[10, 100])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--prepare", action="store_true", help="only make the inputs in --work")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options.binary.resolve(), (options.work or Path(temporary)).resolve(), options.repeats, None)
        bench.work.mkdir(parents=True, exist_ok=True)
        sources = {top: lists(bench, options.users, top) for top in options.top}
        for source in sources.values():
            commands(source)
        if options.prepare:
            return
        ours = ["Publish, whole command", "Lists a second"]
        table("Users", "Top", *ours, "`redis-cli --pipe`", "Ratio", "With clean-up", "Redis bytes a user")
        with redis_server() as server:
            for top, source in sources.items():
                compare(bench, server.port, source, top)


if __name__ == "__main__":
    main()
