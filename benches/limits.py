"""How near the kernels come to what the machine can compute, and can read from its memory."""

import statistics
import subprocess
import timeit

from harness import LARGE, Bench, iteration_seconds, row, table

RANK = 64


def least_seconds(bench: Bench) -> float:
    """What any command pays: to start, and to replace a file of a megabyte on the disk."""
    command = ["time", "dd", "if=/dev/zero", f"of={bench.work / 'megabyte'}", "bs=1M", "count=1", "conv=fsync"]
    times = timeit.repeat(lambda: subprocess.run(command, capture_output=True, check=True), number=1, repeat=21)
    return statistics.median(times)


def limits(bench: Bench) -> None:
    """The least arithmetic and traffic of training and top-N at rank 64, beside BLAS's best on all cores."""
    machine = bench.peer("machine").report
    flops, bandwidth = machine["flops"], machine["bandwidth"]
    print(f"\nBLAS multiplies matrices at {flops / 1e9:.0f} GFLOP/s, and reads memory at {bandwidth / 1e9:.0f} GB/s.")
    print(f"`dd` starts, writes a megabyte and flushes it in {least_seconds(bench) * 1000:.1f} ms.")
    table("Work", "Shape", "GFLOP/s", "Of BLAS", "GB/s of factor rows", "Of the bandwidth")

    def report(work: str, shape: str, seconds: float, operations: int, read: int = 0) -> None:
        traffic = [f"{read / seconds / 1e9:.0f}", f"{read / seconds / bandwidth:.0%}"] if read else ["", ""]
        row(work, shape, f"{operations / seconds / 1e9:.0f}", f"{operations / seconds / flops:.0%}", *traffic)

    for shape in LARGE:
        model, lists = bench.work / "model", bench.work / "lists.parquet"
        trained = bench.ours("train", bench.ratings(shape), "--out", model)
        users, items, ratings = (trained.report["rating"][name] for name in ("users", "items", "ratings"))
        # A rating is visited from both sides, at least twice each, for a dot product and a scaled addition.
        # A row is rotated twice, and adds half of an outer product to a Gramian.
        operations = ratings * 2 * 2 * 4 * RANK + (users + items) * 5 * RANK**2
        report("An iteration", shape, iteration_seconds(trained), operations, ratings * 2 * 4 * RANK)
        # Cosines leave no item out, so that all of the product is computed.
        listed = bench.ours("similar", model, "--top", 10, "--out", lists)
        seconds = sum(stage["seconds"] for stage in listed.report["stages"] if stage["stage"] == "list")
        report("`similar --top 10`", shape, seconds, items * items * 2 * RANK)
