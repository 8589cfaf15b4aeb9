"""Times recoflow beside its peers, checks that the results agree, and prints Markdown tables."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from commands import commands
from harness import Bench
from limits import limits
from ranking import blend, quality, retrain
from rating import long_log, rate
from realtime import replay, stream
from shapes import avx2, public, scale, shapes
from training import cluster, exact, ials, ranks, spark, top, train
from whole import whole


def script(name: str, *args: object) -> None:
    subprocess.run([sys.executable, str(Path(__file__).with_name(name)), *map(str, args)], check=True)


def publishing(bench: Bench) -> None:
    """`publish` beside `redis-cli --pipe`."""
    script("publishing.py", "--binary", bench.binary, "--work", bench.work, "--repeats", bench.repeats)


def serving(bench: Bench) -> None:
    """HTTP and gRPC beside a bare handler, and memory under load. Needs wrk."""
    script("serving.py", "--binary", bench.binary, "--work", bench.work, "--repeats", bench.repeats)


def intake(bench: Bench) -> None:
    """Files, Redis streams and Kafka into the journal."""
    script("intake.py", bench.binary)


def python(bench: Bench) -> None:
    """The Python package beside implicit and irspack."""
    script("python_calls.py", "--binary", bench.binary, "--work", bench.work, "--repeats", bench.repeats)


def main() -> None:
    batch = (whole, train, top, rate, shapes, avx2, scale, limits, commands, exact, ranks, spark, long_log, cluster)
    generated = (*batch, blend, retrain, publishing, serving, intake, stream, python)
    groups = {group.__name__: group for group in (*generated, public, ials, quality, replay)}
    listing = "\n".join(f"  {name:<11} {group.__doc__}" for name, group in groups.items())
    parser = argparse.ArgumentParser(
        "benches/run", epilog=f"groups:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help="default: all, and those on public data only with --data")
    parser.add_argument("--data", type=Path, help="the folder of downloaded data sets")
    parser.add_argument("--repeats", type=int, default=5, help="the most runs of which the median is taken")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"unknown groups: {', '.join(sorted(unknown))}")
    bench = Bench(args.binary.resolve(), args.work.resolve(), args.repeats, args.data and args.data.resolve())
    bench.work.mkdir(parents=True, exist_ok=True)
    # Away from any recoflow.toml.
    os.chdir(bench.work)
    for name in args.groups or (groups if args.data else [group.__name__ for group in generated]):
        print(f"\n### {name}\n\n{groups[name].__doc__}")
        groups[name](bench)


if __name__ == "__main__":
    main()
