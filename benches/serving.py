"""`recoflow serve` beside a bare axum handler that does one Redis GET. It needs wrk and redis-server.

Build first: cargo build --release --workspace --bins --examples
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from harness import Bench, row, table
from servers import Listening, listening, output, redis_server

# The users whose lists are compared with the store.
CHECKED = 50

# Every request is for a random user. `mixed` also posts a click with every tenth.
LOAD = """
local users, call = {}, nil
function init(args)
  for user in io.lines(args[1]) do users[#users + 1] = user end
  call = args[2]
  math.randomseed(os.time())
end
function request()
  local user, draw = users[math.random(#users)], math.random()
  if call == "mixed" and draw < 0.1 then
    local click = '[{"user":"%s","item":"%d","action":"click"}]'
    return wrk.format("POST", "/v1/events", nil, click:format(users[math.random(1000)], math.random(1000)))
  elseif call == "feed" or call == "mixed" and draw < 0.4 then
    return wrk.format("POST", "/v1/users/" .. user .. "/feed", nil, "{}")
  end
  return wrk.format("GET", "/v1/users/" .. user .. "/recommendations")
end
"""


@dataclass
class Load:
    work: Path
    examples: Path
    seconds: int

    def full(self, server: Listening, call: str, seconds: int | None = None) -> float:
        """Requests a second over HTTP/1.1, on 64 connections."""
        flags = ["-t1", "-c64", f"-d{seconds or self.seconds}s", "-s", self.work / "load.lua"]
        report = output("wrk", *flags, f"http://127.0.0.1:{server.port}", "--", self.work / "users.txt", call)
        if "Non-2xx" in report or "Socket errors" in report:
            sys.exit(f"requests failed:\n{report}")
        return float(re.findall(r"Requests/sec: *([\d.]+)", report)[0])

    def paced(self, server: Listening, protocol: str, call: str, rate: float) -> dict[str, Any]:
        arguments = [f"127.0.0.1:{server.port}", protocol, call, self.work / "users.txt", rate, self.seconds]
        found: dict[str, Any] = json.loads(output(self.examples / "paced_load", *arguments))
        return found


def check_lists(server: Listening, users: list[str], stored: Callable[[str], list[str]]) -> None:
    """Exits unless HTTP and gRPC both give each user the head of their stored list."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "crates/feed/proto"))
    messages, services = grpc.protos_and_services("recoflow.proto")
    address, direct = f"127.0.0.1:{server.port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        for user in users:
            with direct.open(f"http://{address}/v1/users/{user}/recommendations") as answer:
                over_http = [item["id"] for item in json.load(answer)["items"]]
            listed = services.RecoflowStub(channel).Recommend(messages.ListRequest(user=user))
            if not over_http or not over_http == [item.id for item in listed.items] == stored(user)[:10]:
                sys.exit(f"HTTP, gRPC and the store differ on user {user}")


def compare(load: Load, peer: Listening, server: Listening, store: str, repeats: int) -> None:
    def report(name: str, target: Listening, protocol: str, call: str, rate: float) -> None:
        half = load.paced(target, protocol, call, rate / 2)
        ratio = f"{rate / rates[0]:.2f}×"
        row(name, protocol, f"{rate:,.0f}", ratio, f"{half['p50']:.2f}", f"{half['p99']:.2f}", half["failed"])

    cases = [("bare handler, redis", peer, "recommend")]
    cases += [(f"{call}, {store}", server, call) for call in ["recommend", "feed"]]
    rounds = [[load.full(target, call) for _, target, call in cases] for _ in range(repeats)]
    rates = [statistics.median(found) for found in zip(*rounds, strict=True)]
    for (name, target, call), rate in zip(cases, rates, strict=True):
        report(name, target, "http", call, rate)
        if target is server:
            report(name, target, "grpc", call, load.paced(target, "grpc", call, 0)["rate"])


def endure(load: Load, server: Listening, seconds: int) -> None:
    table("Seconds of mixed load", "Requests a second", "Memory of `serve`, MB")
    step = max(1, seconds // 10)
    for done in range(step, seconds + 1, step):
        row(done, f"{load.full(server, 'mixed', step):,.0f}", f"{server.megabytes():,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/recoflow"))
    parser.add_argument("--work", type=Path, help="a folder that keeps the published stores for the next time")
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=10, help="of each measurement")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--stores", nargs="*", default=["redis", "embedded"], choices=["redis", "embedded"])
    parser.add_argument("--memory-seconds", type=int, default=600, help="of the memory check; 0 leaves it out")
    parser.add_argument("--prepare", action="store_true", help="only publish into --work")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.work or Path(temporary)).resolve() / f"serving-{options.users}"
        work.mkdir(parents=True, exist_ok=True)
        with redis_server("--dir", work) as server:
            measure(Bench(options.binary.resolve(), work, 1, None), server.port, options)


def measure(bench: Bench, port: int, options: argparse.Namespace) -> None:
    work, urls = bench.work, {"redis": f"redis://127.0.0.1:{port}", "embedded": "embedded"}
    while output("redis-cli", "-p", port, "PING").strip() != "PONG":
        time.sleep(0.1)
    # Some generated users have no event, so a few more are asked for.
    log = bench.log(options.users * 115 // 100, min(150_000, options.users // 5), options.users * 8)
    for store in dict.fromkeys(["redis", *options.stores]):
        if not (work / f"{store}.published").exists():
            bench.once("run", log, "--store", urls[store])
            if store == "redis":
                output("redis-cli", "-p", port, "SAVE")
            (work / f"{store}.published").touch()
    scope = f"recoflow:{output('redis-cli', '-p', port, 'GET', 'recoflow:current').strip()}:user:"
    if not (work / "users.txt").exists():
        (work / "users.txt").write_text(
            output("redis-cli", "-p", port, "--scan", "--pattern", f"{scope}*").replace(scope, "")
        )
    (work / "load.lua").write_text(LOAD)
    print(f"{len((work / 'users.txt').read_text().split()):,} users are published; lists and pages have 10 items.")
    if options.prepare:
        return

    load = Load(work, bench.binary.parent / "examples", options.seconds)
    serve = [bench.binary, "serve", "--listen", "127.0.0.1:PORT", "--dir", work / "data", "--store"]
    users, peaks = (work / "users.txt").read_text().split()[:CHECKED], []
    show = [bench.binary, "show", "--json", "--dir", work / "data", "--store", "embedded"]
    stored: dict[str, Callable[[str], list[str]]] = {
        "redis": lambda user: json.loads(output("redis-cli", "-p", port, "GET", scope + user)),
        "embedded": lambda user: [item["id"] for item in json.loads(output(*show, user))["items"]],
    }
    table("Call, store", "Protocol", "Requests a second", "Of the bare handler", "p50 at half, ms", "p99", "Failed")
    with listening(load.examples / "bare_get", "127.0.0.1:PORT", urls["redis"], scope) as peer:
        for store in options.stores:
            with listening(*serve, urls[store]) as server:
                check_lists(server, users, stored[store])
                compare(load, peer, server, store, options.repeats)
                peaks.append((f"`serve`, {store}", server.peak_megabytes()))
        peaks.append(("bare handler", peer.peak_megabytes()))
    print(f"\nHTTP and gRPC gave the stored list for each of {len(users)} users.")
    table("Server", "Peak memory, MB")
    for name, peak in peaks:
        row(name, f"{peak:,.0f}")
    if options.memory_seconds:
        # The real-time layer holds the events of its window, so that must fill early in the check.
        (work / "short.toml").write_text('[stream]\nwindow = "20s"\narchive_every = "5s"\n')
        with listening(*serve, urls["redis"], "--config", work / "short.toml") as server:
            endure(load, server, options.memory_seconds)


if __name__ == "__main__":
    main()
