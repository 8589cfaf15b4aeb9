"""The tests need the package on the Python path, and the separately built `recoflow` command on the PATH."""

import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import recoflow


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("RECOFLOW_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def command():
    def run(line):
        done = subprocess.run(["recoflow", *line.split(), "--json"], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def ratings():
    """Every one of 300 users and 200 items has some. There are more rows than one block of the reader takes."""
    random = np.random.default_rng(1)
    users, items = np.nonzero(random.random((300, 200)) < 0.2)
    return pa.table({"user": users, "item": items, "rating": random.integers(1, 6, len(users)).astype(np.float32)})


@pytest.fixture(scope="session")
def model(ratings):
    return recoflow.ALS(rank=12).fit(ratings)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "shop"
    recoflow.generate(folder, users=500, items=200, events=20_000)
    return folder
