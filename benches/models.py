"""Ratings and models as matrices, and the measures that are applied to every contender alike."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp
from numpy.typing import NDArray

Matrix = NDArray[np.float32]


def read_ratings(path: Path) -> tuple[Any, pa.Array, pa.Array]:
    """The CSR matrix, and the ids of its rows and columns."""
    ratings = pq.read_table(path, read_dictionary=["user", "item"]).unify_dictionaries().combine_chunks()
    users, items = ratings["user"].chunk(0), ratings["item"].chunk(0)
    matrix = sp.csr_matrix((ratings["rating"].to_numpy(), (users.indices.to_numpy(), items.indices.to_numpy())))
    return matrix, users.dictionary, items.dictionary


def read_factors(folder: Path, ids: pa.Array, column: str = "factors") -> Matrix:
    """The factors in a model's table, in the order of `ids`."""
    table = pq.read_table(folder)
    values = table[column].combine_chunks().flatten().to_numpy().reshape(table.num_rows, -1)
    rows = pc.index_in(ids, table["id"].cast(pa.string()).combine_chunks()).to_numpy()
    return np.ascontiguousarray(values[rows], dtype=np.float32)


def scores(matrix: Any, users: Matrix, items: Matrix) -> NDArray[np.float64]:
    """The score of each rating."""
    pairs, step = matrix.tocoo(), 1 << 14
    blocks = [slice(start, start + step) for start in range(0, pairs.nnz, step)]
    found = [np.einsum("ij,ij->i", users[pairs.row[block]], items[pairs.col[block]]) for block in blocks]
    return np.concatenate(found).astype(np.float64)


def loss(matrix: Any, users: Matrix, items: Matrix, alpha: float, regularization: float) -> float:
    """The objective of Hu, Koren and Volinsky."""
    score = scores(matrix, users, items)
    observed = ((1 + alpha * matrix.data.astype(np.float64)) * (1 - score) ** 2 - score**2).sum()
    gramians = [side.astype(np.float64).T @ side.astype(np.float64) for side in (users, items)]
    return float(observed + (gramians[0] * gramians[1]).sum() + regularization * sum(map(np.trace, gramians)))


def rmse(matrix: Any, users: Matrix, items: Matrix) -> float:
    return float(np.sqrt(np.mean((scores(matrix, users, items) - matrix.data) ** 2)))
