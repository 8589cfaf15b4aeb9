"""50,000 users by 50,000 items in 512 MB, with sampled lists equal to brute force."""

import resource
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from binary import recoflow

SIZE = 50_000
random = np.random.default_rng(1)
seen = np.column_stack([np.arange(SIZE), random.integers(SIZE, size=(SIZE, 4))])
Path("ratings.csv").write_text("user,item\n" + "".join(f"{u},{i}\n" for u in range(SIZE) for i in seen[u]))
recoflow("train ratings.csv --out model --rank 8 --regularization 0.1 --iterations 3 --threads 2")
recoflow("recommend model --top 10 --out lists.parquet --threads 2")
assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 512 * 1024


def factors(side):
    table = pq.read_table(f"model/{side}").to_pydict()
    return np.array(table["factors"])[np.argsort(np.array(table["id"], dtype=int))]


users, items, lists = factors("users"), factors("items"), pq.read_table("lists.parquet").to_pydict()
assert len(lists["user"]) == 10 * SIZE
for start in range(0, 10 * SIZE, 5000):
    user, found = int(lists["user"][start]), np.array(lists["item"][start : start + 10], dtype=int)
    scores = items @ users[user]
    scores[seen[user]] = -np.inf
    np.testing.assert_allclose(scores[found], np.sort(scores)[:-11:-1], rtol=1e-5)
