"""Times the Python package beside implicit and irspack, from a SciPy matrix in memory, and prints Markdown tables.

`benches/run python` provides the package and the peers.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import SHAPES, Bench, Run, measure, row, table
from peers import THREADS, Report

RANK, ITERATIONS, ALPHA, REG, TOP, CALLS = 64, 10, 10.0, 20.0, 10, 300


def ours(matrix: Any) -> Any:
    import recoflow

    return recoflow.ALS(RANK, iterations=ITERATIONS, alpha=ALPHA, regularization=REG).fit(matrix)


def fit(library: str, ratings: Path) -> Report:
    """The peers' time leaves out reading the file, as ours does."""
    import peers
    from models import read_ratings

    if library in ("irspack", "implicit"):
        report = peers.train(library, str(ratings), "peer.npz", RANK, ITERATIONS, False, ALPHA, REG)
        return {"seconds": report["iteration"] * ITERATIONS}
    import pyarrow.parquet as pq

    import recoflow  # noqa: F401

    data = read_ratings(ratings)[0] if library == "matrix" else pq.read_table(ratings)
    began = time.perf_counter()
    ours(data)
    return {"seconds": time.perf_counter() - began}


def microseconds(call: Callable[[int], Any], rows: int) -> float:
    """The median over rows spread evenly. The first call lays out what later ones use, and is not timed."""
    call(0)
    times = []
    for i in range(0, rows, max(1, rows // CALLS)):
        began = time.perf_counter()
        call(i)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def calls(shape: str, ratings: Path) -> None:
    """Both libraries hold the same factors. implicit gets the faster of one BLAS thread and all."""
    import numpy as np
    import threadpoolctl
    from implicit.cpu.als import AlternatingLeastSquares

    from models import read_ratings

    matrix = read_ratings(ratings)[0]
    model = ours(matrix)
    with threadpoolctl.threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(RANK, num_threads=THREADS)
    peer.user_factors, peer.item_factors = np.array(model.user_factors), np.array(model.item_factors)
    # implicit is spared the slicing of each user's row.
    seen = {user: matrix[user] for user in range(0, matrix.shape[0], max(1, matrix.shape[0] // CALLS))}
    pairs: dict[str, tuple[int, Callable[[int], Any], Callable[[int], Any]]] = {
        "recommend": (0, lambda u: model.recommend(u, TOP)[0], lambda u: peer.recommend(u, seen[u], TOP)[0]),
        "similar_items": (1, lambda i: model.similar_items(i, TOP)[0], lambda i: peer.similar_items(i, TOP + 1)[0][1:]),
    }
    for name, (axis, own, theirs) in pairs.items():
        rows, times = matrix.shape[axis], []
        mine = microseconds(own, rows)
        for threads in (1, THREADS):
            with threadpoolctl.threadpool_limits(threads, "blas"):
                times.append(microseconds(theirs, rows))
        sample = range(0, rows, max(1, rows // CALLS))
        common = statistics.mean(len(set(own(i)) & set(theirs(i))) / TOP for i in sample)
        row(shape, name, f"{mine:,.0f} µs", f"{min(times):,.0f} µs", f"{min(times) / mine:.1f}×", f"{common:.1%}")


def in_own_process(bench: Bench, library: str, ratings: Path) -> Run:
    def run() -> Run:
        command = [sys.executable, __file__, "--fit", library, str(ratings)]
        found = measure(command, {name: value for name, value in os.environ.items() if "OPENBLAS_" not in name})
        return Run(found.report["seconds"], found.peak_mb, found.report)

    return bench.median(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["fit", "calls"], help="fit, calls; default: both")
    parser.add_argument("--shape", action="append", choices=SHAPES, help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the median is taken")
    parser.add_argument("--binary", type=Path, default=Path(sys.executable).with_name("recoflow"))
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "target/bench-data")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.fit:
        print(json.dumps(fit(args.fit[0], Path(args.fit[1]))))
        return
    bench, shapes = Bench(args.binary.resolve(), args.work.resolve(), args.repeats, None), args.shape or list(SHAPES)
    bench.work.mkdir(parents=True, exist_ok=True)
    os.chdir(bench.work)
    if "fit" in args.groups:
        table("Shape", "recoflow, matrix", "recoflow, Arrow table", "irspack", "implicit", "Ratio, matrix")
        for shape in shapes:
            runs = [
                in_own_process(bench, name, bench.ratings(shape)) for name in ("matrix", "table", "irspack", "implicit")
            ]
            row(shape, *runs, f"{min(run.seconds for run in runs[2:]) / runs[0].seconds:.1f}×")
    if "calls" in args.groups:
        table("Shape", "Call", "recoflow", "implicit", "Ratio", "Items in common")
        for shape in shapes:
            calls(shape, bench.ratings(shape))


if __name__ == "__main__":
    main()
