"""Holds README.md, ARCHITECTURE.md and docs/*.md, or the pages given, to the `recoflow` on the PATH.

Each page gets a fresh folder with a generated shop, a model and a live generation, and an empty Redis. Its shell
commands run in order, with every loopback port moved to one of the test's own. Those that need another host or a tool
such as cargo or docker only have their flags checked, as do blocks under a `<!-- not run: why -->` line, and commands
in the text. A page's Python runs if it starts with an import. Settings must load, and links must lead somewhere.
"""

import ast
import contextlib
import functools
import gzip
import json
import os
import re
import shlex
import shutil
import signal
import socket
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
ENV = {name: value for name, value in os.environ.items() if not re.match("RECOFLOW_|AWS_|.*_proxy$", name, re.I)}
BLOCK = re.compile(r"^(<!-- not run: .*-->\n+)?```(\w*)\n((?s:.*?))^```$", re.M)
PROGRAMS = {"recoflow", "redis-cli", "curl", "export", "echo", "printf", "cat", "head", "mkdir", "openssl", "sleep"}
SERVICE = re.compile(r"\brecoflow (serve|stream|schedule|worker|demo .*--serve)\b(?!.*--(help|once))")
LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost):(\d+)")
ADDRESS = re.compile(r"\w://(?:[^\s/@]*@)?([^\s/'\"?]+)|(?<![\w:.\"-])([\w.-]+:\d{4,5})\b| (-h) ")
REDIS, SERVER = "6379", "8080"


class Wrong(Exception):
    pass


def run(command, folder, env=ENV):
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        raise Wrong(f"exit code {done.returncode}: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_shop(folder):
    def recoflow(line):
        run(["recoflow", *line.split()], folder)

    folder.mkdir()
    recoflow("generate --users 200 --items 200 --events 10000 --out shop")
    for table in (folder / "shop").glob("*.csv"):
        shutil.copy(table, folder)
    (folder / "logs").mkdir()
    (folder / "logs/events.csv.gz").write_bytes(gzip.compress((folder / "events.csv").read_bytes()))
    recoflow("rate events.csv --out ratings.parquet")
    recoflow("train ratings.parquet --out model")
    recoflow("export model --out als-model")
    recoflow("run events.csv --out lists.parquet")


@functools.cache
def usage(command):
    return run(["recoflow", command, "--help"], ROOT)


def check_flags(text):
    for command, rest in re.findall(r"(?<![\w/.:-])recoflow ([a-z][a-z-]*)((?:\\\n|[^\n|;&#`])*)", text):
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", rest) or [""]:
            if not re.search(f"{flag}(?![a-z-])", usage(command)):
                raise Wrong(f"`recoflow {command}` has no {flag}")


def commands(block):
    """The block's whole commands, each of which may span lines."""
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        parsed = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True, check=False)
        if not parsed.stderr and not line.endswith("\\\n"):
            if words(command):
                yield command.strip()
            command = ""
    if command:
        raise Wrong(f"the shell cannot parse {command!r}")


def words(command):
    lexer = shlex.shlex(
        re.sub(r"<<.*", "", command.replace("\\\n", " "), flags=re.S), posix=True, punctuation_chars=True
    )
    lexer.whitespace_split = True
    return list(lexer)


def programs(command):
    found, is_first = set(), True
    for word in words(command):
        if word in ("|", "||", "&", "&&", ";", "("):
            is_first = True
        elif is_first and not re.match(r"\w+=", word):
            found, is_first = found | {word}, False
    return found


class Reader:
    """Someone who follows one page."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.env, self.ports = folder, stack, ENV, defaultdict(free_port)
        self.services = {}  # By port, or by command if it has none.
        redis = self.ports[REDIS]
        self.start(f"redis-server --bind 127.0.0.1 --port {redis} --save ''", redis)

    def moved(self, text):
        return LOOPBACK.sub(lambda found: f"127.0.0.1:{self.ports[found[1]]}", text)

    def is_local(self, text):
        text = string.Template(text).safe_substitute(self.env)
        own = {f"127.0.0.1:{port}" for port in self.ports.values()}
        named = {"".join(groups) for groups in ADDRESS.findall(text)}
        return named <= own and ("curl" not in text or bool(named))

    def script(self, command):
        redis = f'redis-cli() {{ command redis-cli -e -p {self.ports[REDIS]} "$@"; }}'
        return [
            "bash",
            "-aeo",
            "pipefail",
            "-c",
            f'{redis}; curl() {{ command curl --fail-with-body "$@"; }}\n{command}',
        ]

    def start(self, command, port):
        # A page may show several ways to start the same service.
        if earlier := self.services.get(port or command):
            stop(earlier[0])
        log = self.folder / f".service-{time.monotonic_ns()}.log"
        with log.open("w") as output:
            how = {"cwd": self.folder, "env": self.env, "stdout": output, "stderr": output}
            process = subprocess.Popen(self.script(command), start_new_session=True, **how)
        self.stack.callback(stop, process)
        self.services[port or command] = (process, log)
        deadline = time.monotonic() + 120
        while not (is_open(port) if port else log.stat().st_size):
            self.check_services()
            if time.monotonic() > deadline:
                raise Wrong("it did not start")
            time.sleep(0.05)

    def check_services(self):
        for process, log in self.services.values():
            if process.poll():
                raise Wrong(f"a service ended with code {process.returncode}: {log.read_text()[-600:]}")

    def shell(self, command):
        """Returns whether it was run."""
        command = re.sub(r"\s+#[^'\"\n]*$", "", command).removesuffix("&").replace("cargo run --release --", "recoflow")
        service = SERVICE.search(command)
        if service and service[1] not in ("stream", "schedule") and "--listen" not in command:
            command += f" --listen 127.0.0.1:{7070 if service[1] == 'worker' else SERVER}"
        command = self.moved(command)
        if not programs(command) <= PROGRAMS or not self.is_local(command):
            return False
        if service:
            listen = re.search(r"--listen 127\.0\.0\.1:(\d+)", command)
            self.start(command, listen and int(listen[1]))
        else:
            state = self.folder / ".environment"
            run(self.script(f"{command}\nenv -0 > {shlex.quote(str(state))}"), self.folder, self.env)
            self.env = dict(entry.split("=", 1) for entry in state.read_text().split("\0") if "=" in entry)
        return True

    def python(self, source):
        source = self.moved(source)
        if not self.is_local(source):
            raise Wrong("the Python names another host")
        run([sys.executable, "-c", source], self.folder, self.env)

    def settings(self, text):
        """`generate` reads the whole file, and opens nothing that it names."""
        (self.folder / ".shown.toml").write_text(text)
        small = ["--users", "1", "--items", "1", "--events", "1", "--out", ".tiny"]
        run(["recoflow", "generate", "--config", ".shown.toml", "--dir", ".data", *small], self.folder)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def check_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        raise Wrong("there is no such file")
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.M) if anchor else []
    if anchor and anchor not in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]:
        raise Wrong("there is no such heading")


def check_page(page, reader, counts):
    """Returns what is wrong with it."""
    text, faults, python = page.read_text(), [], []

    @contextlib.contextmanager
    def checking(what, kind):
        try:
            yield
            counts[kind] += 1
        except (Wrong, ValueError, SyntaxError, yaml.YAMLError, subprocess.TimeoutExpired) as fault:
            faults.append(f"{page.name}: {what.strip().splitlines()[0]}\n    {fault}")

    if "recoflow init" not in "".join(block for _, _, block in BLOCK.findall(text)):
        (reader.folder / "recoflow.toml").write_text('[log]\npaths = ["events.csv"]\n[items]\npaths = ["items.csv"]\n')
    parsers = {"toml": reader.settings, "json": json.loads, "yaml": lambda block: list(yaml.safe_load_all(block))}
    for is_marked, language, block in BLOCK.findall(text):
        if language in ("sh", "bash"):
            for command in commands(block):
                with checking(command, "commands checked"):
                    check_flags(re.sub(r"(^|\s)#.*", "", command))
                    counts["commands run"] += not is_marked and reader.shell(command)
        elif language == "python":
            with checking(block, "other blocks"):
                ast.parse(block)
            python += [] if is_marked else [block]
        elif language in parsers and not is_marked:
            with checking(block, "other blocks"):
                parsers[language](block)
    if python and python[0].startswith(("import ", "from ")):
        with checking("its Python", "Python programs"):
            reader.python("\n".join(python))
    with checking("its services", "pages"):
        reader.check_services()
    prose = BLOCK.sub("", text)
    for mention in re.findall(r"`(recoflow [^`]*)`", prose):
        with checking(mention, "commands in the text"):
            check_flags(mention)
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        with checking(link, "links"):
            check_link(page, link)
    return faults


def main():
    pages = [Path(name).resolve() for name in sys.argv[1:]] or [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    faults, counts = [], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        make_shop(Path(scratch, "shop"))
        for number, page in enumerate(sorted(pages)):
            with contextlib.ExitStack() as stack:
                folder = shutil.copytree(Path(scratch, "shop"), Path(scratch, str(number)))
                faults += check_page(page, Reader(folder, stack), counts)
    print("manual:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
