"""Times recoflow beside its peers, checks that the results agree, and prints Markdown tables."""

import argparse
import os
from pathlib import Path

from harness import Bench
from ranking import blend, quality, retrain
from rating import long_log, rate
from realtime import replay, stream
from training import cluster, exact, ials, ranks, spark, top, train
from whole import avx2, scale, shapes, whole


def main() -> None:
    generated = (
        whole,
        train,
        shapes,
        avx2,
        scale,
        exact,
        ranks,
        spark,
        top,
        rate,
        long_log,
        cluster,
        blend,
        retrain,
        stream,
    )
    groups = {group.__name__: group for group in (*generated, ials, quality, replay)}
    listing = "\n".join(f"  {name:<9} {group.__doc__}" for name, group in groups.items())
    parser = argparse.ArgumentParser(
        "benches/run", epilog=f"groups:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help="default: all, and those on public data only with --data")
    parser.add_argument("--data", type=Path, help="the folder of downloaded data sets")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the median is taken")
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
