"""The learned ranking: how good its lists are beside a tuned library's, and what it costs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from harness import Bench, Run, row, table

FORTNIGHT = pd.Timedelta(days=14)
CUTS = {
    "Online Retail": ["2011-11-25", "2011-10-14", "2011-09-02", "2011-06-10", "2011-03-18"],
    "Tmall": ["2013-08-02", "2013-07-10"],
    "MovieLens": ["2017-01-01"],
}


def public_log(bench: Bench, name: str) -> pd.DataFrame:
    """As user, item and time; Online Retail keeps its invoices too."""
    if name == "Online Retail":
        log = pd.read_csv(bench.downloaded("online-retail/online_retail.csv.gz"), dtype={"CustomerID": str})
        log = log[log.CustomerID.notna() & (log.Quantity > 0)]
        columns = {"user": log.CustomerID, "item": log.StockCode, "invoice": log.InvoiceNo}
        return pd.DataFrame(columns | {"time": pd.to_datetime(log.InvoiceDate)})
    if name == "Tmall":
        log = pd.read_csv(bench.downloaded("tmall-2014/t_alibaba_data.csv"), dtype=str)
        return pd.DataFrame(
            {"user": log.user_id, "item": log.brand_id, "time": pd.to_datetime("2013-" + log.visit_datetime)}
        )
    log = pd.read_csv(bench.downloaded("ml-latest-small/ratings.csv"), dtype={"userId": str, "movieId": str})
    return pd.DataFrame({"user": log.userId, "item": log.movieId, "time": pd.to_datetime(log.timestamp, unit="s")})


def ndcg(items: list[str], wanted: set[str]) -> float:
    discounts = 1 / np.log2(np.arange(2, 12))
    return float(
        sum(d for d, item in zip(discounts, items, strict=False) if item in wanted) / discounts[: len(wanted)].sum()
    )


def first_run(bench: Bench, *args: object) -> Run:
    shutil.rmtree(bench.work / "data", ignore_errors=True)
    return bench.once("run", *args)


def quality(bench: Bench) -> None:
    """NDCG@10 of a default `run` on items that are new to each known user after a cut. Needs --data."""
    table("Log", "Cut", "Users", "Most popular", "irspack, tuned", "recoflow", "Ratio", "irspack's search", "`run`")
    past_file, lists_file = bench.work / "past.csv", bench.work / "lists.parquet"
    for name, cuts in CUTS.items():
        log = public_log(bench, name)[["user", "item", "time"]]
        # Too few people rate films in any one fortnight.
        span = FORTNIGHT if name != "MovieLens" else pd.Timedelta(days=630)
        for cut in map(pd.Timestamp, cuts):
            past, after = log[log.time < cut], log[(log.time >= cut) & (log.time < cut + span)]
            seen = past.groupby("user").item.agg(set)
            new = {
                user: items - seen[user] for user, items in after.groupby("user").item.agg(set).items() if user in seen
            }
            wanted = {user: items for user, items in new.items() if items}
            past.to_csv(past_file, index=False)
            ours = bench.median(lambda: first_run(bench, past_file, "--out", lists_file))
            peer = bench.peer("tuned_irspack", log=past_file, days=span.days, users=list(wanted))
            popular = past.groupby("item").user.nunique().sort_values(ascending=False).index[:3000]
            contenders = [
                {user: [item for item in popular if item not in seen[user]][:10] for user in wanted},
                peer.report["lists"],
                pd.read_parquet(lists_file).query("rank <= 10").groupby("user").item.agg(list),
            ]
            scores = [np.mean([ndcg(lists[user], items) for user, items in wanted.items()]) for lists in contenders]
            cells = [f"{score:.3f}" for score in scores] + [f"{scores[2] / scores[1]:.2f}×"]
            row(name, cut.date(), len(wanted), *cells, f"{peer.seconds:.1f} s", f"{ours.seconds:.1f} s")


def blend(bench: Bench) -> None:
    """`run` on 20 million events, into the embedded store."""
    table("Users and items", "Plain ALS", "Default, first run", "Default, tuning reused", "Beside plain ALS")
    for users, items in [(138_000, 27_000), (1_000_000, 150_000)]:
        log = bench.log(users, items, 20_000_000)
        plain, first, later = first_run(bench, log, "--ranking", "als"), first_run(bench, log), bench.once("run", log)
        row(f"{users:,} × {items:,}", plain, first, later, f"{later.seconds / plain.seconds:.1f}×")


def retrain(bench: Bench) -> None:
    """The stages `read` and `rate` of a run, after one day's file is added to 30. In all, 20 million events."""
    table("Ids", "Without kept events", "First run", "One more day", "Share")
    for ids in ("number", "text"):
        folder, lines = (
            bench.work / "days",
            bench.log(138_000, 27_000, 20_000_000, ids).read_bytes().splitlines(keepends=True),
        )
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        days = [lines[0] + b"".join(lines[1 + day * 645_162 :][:645_162]) for day in range(31)]
        del lines

        def seconds(run: Run) -> float:
            return float(sum(stage["seconds"] for stage in run.report["stages"] if stage["stage"] in ("read", "rate")))

        def add(day: int, folder: Path = folder, days: list[bytes] = days) -> None:
            (folder / f"{day:02}.csv").write_bytes(days[day])

        for day in range(30):
            add(day)
        flags = [folder, "--ranking", "als", "--rank", 4, "--iterations", 1, "--top", 1]
        first, later = seconds(first_run(bench, *flags)), []
        for _ in range(bench.repeats):
            add(30)
            later.append(seconds(bench.once("run", *flags)))
        # The events of a lone file are not kept.
        lone = (bench.log(138_000, 27_000, 20_000_000, ids), *flags[1:])
        full = float(np.median([seconds(first_run(bench, *lone)) for _ in range(bench.repeats)]))
        more = float(np.median(later))
        row(ids, f"{full:.2f} s", f"{first:.2f} s", f"{more:.2f} s", f"{more / full:.0%}")
