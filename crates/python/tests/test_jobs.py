"""`rate`, `evaluate` and `run` give what the command line gives, from files and from data frames."""

import datetime as dt
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import recoflow


def rows(table):
    return sorted((str(row["user"]), str(row["item"]), row["rating"]) for row in table.to_pylist())


def test_rate(shop, command):
    report = command(f"rate {shop} --out ratings.parquet")
    expected = rows(pq.read_table("ratings.parquet"))
    events = pd.read_csv(shop / "events.csv")
    dated = events.assign(time=pd.to_datetime(events["time"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo"))
    for log in (shop, [shop / "events.csv"], events, dated, pl.read_csv(shop / "events.csv")):
        assert rows(recoflow.rate(log)) == expected
    ratings = recoflow.rate(events)
    assert ratings["user"].type == "int64"
    assert json.loads(ratings.schema.metadata[b"report"])["rating"] == report["rating"]


def test_keywords_beat_the_environment_which_beats_the_file(monkeypatch):
    Path("conf").mkdir()
    Path("conf/log.csv").write_text(
        "who,what,action,time\nu,a,view,2024-01-01\nu,a,view,2024-01-11\nu,b,ping,2024-01-11\n"
    )
    Path("conf/my.toml").write_text(
        '[log]\npaths = ["log.csv"]\ncolumns = { user = "who", item = "what", action = "action", time = "time" }\n'
        '[rating]\ndamping = "none"\nhalf_life = "10d"\n'
    )
    monkeypatch.setenv("RECOFLOW_CONFIG", "conf/my.toml")
    with pytest.warns(UserWarning, match="no weight: `ping`") as caught:
        assert rows(recoflow.rate()) == [("u", "a", 1.5)]
    assert caught[0].filename == __file__
    weights = {"weights": {"view": 2, "ping": 1}, "undo": {}}
    assert rows(recoflow.rate(rating=weights, log={"paths": ["conf/log.csv"]})) == [("u", "a", 3), ("u", "b", 1)]
    monkeypatch.setenv("RECOFLOW_AS_OF", "2024-01-21")
    assert rows(recoflow.rate(pd.read_csv("conf/log.csv"), rating=weights))[0] == ("u", "a", 1.5)
    assert rows(recoflow.rate(rating=weights, as_of=dt.date(2024, 1, 31)))[0] == ("u", "a", 0.75)


@pytest.mark.parametrize(
    ("flags", "keywords"), [("--holdout 0.2", {"holdout": 0.2}), ("--split last", {"split": "last"})]
)
def test_evaluate(shop, command, flags, keywords):
    theirs = command(f"evaluate {shop} --rank 8 --top 5 {flags}")
    ours = recoflow.evaluate(pd.read_csv(shop / "events.csv"), model={"rank": 8}, top=5, **keywords)
    assert ours["results"] == theirs["results"]


def test_run_publishes_what_the_command_line_reads(shop, command):
    where = {"dir": "data", "store": {"prefix": "shop"}}
    events = pl.read_csv(shop / "events.csv")
    report = recoflow.run(events, top=5, out="lists.parquet", items=shop / "items.csv", model={"rank": 8}, **where)
    status = recoflow.status(**where)
    assert status["live"]["generation"] == report["published"]["generation"]
    shown = recoflow.show(7, **where)
    listed = pq.read_table("lists.parquet", filters=[("user", "=", "7")])["item"].to_pylist()
    assert [item["id"] for item in shown["items"]] == listed and len(listed) == 5
    assert shown["items"] == command("show 7 --dir data --prefix shop")["items"]
    assert recoflow.ALS.load("data/model").settings["rank"] == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: recoflow.rate(), "name a log"),
        (lambda: recoflow.rate([]), "empty"),
        (lambda: recoflow.rate("log.csv", rating={"halflife": "1d"}), "^unknown setting `halflife`.*`half_life`"),
        (lambda: recoflow.rate("log.csv", config="nowhere.toml"), "cannot read nowhere.toml"),
        (lambda: recoflow.run({"user": [1], "item": [1]}, cluster={"workers": ["127.0.0.1:1"]}), "write it to a file"),
        (lambda: recoflow.evaluate("log.csv", split="last", cut="2024-01-01"), "only one of"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(recoflow.SettingsError, match=message):
        call()


def test_the_package_holds_the_command(shop):
    def command(*args):
        return subprocess.run([sys.executable, "-m", "recoflow", *args], capture_output=True, text=True, check=False)

    assert command("--version").stdout == f"recoflow {recoflow.__version__}\n"
    assert (
        json.loads(command("rate", shop, "--out", "ratings.csv", "--json").stdout)["rating"]["rows"]["read"] == 20_000
    )
    assert command("rate", "--out", "ratings.csv").returncode == 2


def test_the_gate_refuses_a_shrunken_table_unless_forced(shop):
    events, small = pd.read_csv(shop / "events.csv"), {"top": 3, "model": {"rank": 4}}
    live = recoflow.run(events, **small)["published"]["generation"]
    with pytest.raises(recoflow.GateError, match="events") as refused:
        recoflow.run(events.tail(5000), **small)
    assert refused.value.report["gate"]["passed"] is False
    assert recoflow.status()["live"]["generation"] == live
    assert recoflow.run(events.tail(5000), force=True, **small)["rating"]["rows"]["read"] == 5000
    assert recoflow.status()["live"]["generation"] != live


def test_threads_read_the_store_at_once(shop):
    recoflow.run(shop, top=3, model={"rank": 4})
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(recoflow.show, range(1, 60))) == [recoflow.show(user) for user in range(1, 60)]


def test_the_stubs_match_the_library():
    done = subprocess.run([sys.executable, "-m", "mypy.stubtest", "recoflow._native"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_number_that_is_no_clear_time_is_named():
    with pytest.raises(recoflow.Error, match="`45351` may be a spreadsheet's day number"):
        recoflow.rate(pd.DataFrame({"user": [1], "item": [2], "time": [45351]}))
