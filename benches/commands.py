"""Every batch command with its defaults, so that one that is slow, or grows faster than its input, stands out."""

import shutil

import pyarrow.parquet as pq

from harness import SHAPES, Bench, Run, row, table


def time_all(bench: Bench, shape: str) -> dict[str, Run]:
    users, items, events = SHAPES[shape]
    log, folder = bench.log(users, items, events), bench.work / "commands"
    for stale in (folder, bench.work / "data"):
        shutil.rmtree(stale, ignore_errors=True)
    ratings, pairs, lists, out = (folder / f"{name}.parquet" for name in ("ratings", "pairs", "lists", "out"))
    model, runs = folder / "model", {}

    def time(*args: object) -> None:
        runs[str(args[0])] = bench.once(*args)

    time("generate", "--users", users, "--items", items, "--events", events, "--out", folder / "shop")
    time("rate", log, "--out", ratings)
    time("train", ratings, "--out", model)
    time("recommend", model, "--out", lists)
    time("similar", model, "--out", out)
    time("audience", model, "--out", out)
    time("score", model, ratings, "--out", out)
    some = pq.read_table(ratings).slice(0, 100_000)
    pq.write_table(some, pairs)
    time("fold-in", model, pairs, "--out", folder / "folded")
    time("export", model, "--out", folder / "spark")
    time("import", folder / "spark", "--ratings", ratings, "--out", folder / "imported")
    time("publish", lists)
    time("evaluate", log)
    time("tune", log, "--out", folder / "tuned.toml")
    time("run", log, "--force")
    user = some["user"][0].as_py()
    time("show", user)
    time("explain", user, runs["show"].report["items"][0]["id"])
    time("status")
    time("forget", user)
    time("rollback")
    shutil.rmtree(folder)
    return runs


def commands(bench: Bench) -> None:
    """One run of each command, with the embedded store. `fold-in` gets 100,000 ratings, and `score` all."""
    shapes = list(SHAPES)[:2]
    found = [time_all(bench, shape) for shape in shapes]
    table("Command", *shapes)
    for name in found[0]:
        row(f"`{name}`", *[runs[name] for runs in found])
