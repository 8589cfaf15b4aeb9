"""Data frames and sparse matrices on their way in, and Arrow tables on their way out.

pyarrow is slow to import and a matrix does not need it, so functions import it themselves.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import SettingsError
from .ids import TEXT

if TYPE_CHECKING:
    import pyarrow as pa

Report: TypeAlias = dict[str, Any]


def is_sparse(data: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def matrix(data: Any) -> _native.Matrix:
    if data.ndim != 2 or max(data.shape) >= 2**31:
        raise SettingsError(f"the matrix must be users by items, each fewer than 2**31, not {data.shape}")
    if data.dtype.kind not in "biuf":
        raise TypeError(f"ratings must be real numbers, not {data.dtype}")
    rows = data.tocsr()
    offsets, columns = np.require(rows.indptr, np.int64, ["C", "A"]), np.require(rows.indices, np.int32, ["C", "A"])
    return _native.Matrix(offsets, columns, np.require(rows.data, np.float32, ["C", "A"]), rows.shape[1])


def arrow(data: Any) -> "pa.Table":
    """Shares the buffers of whatever is laid out as Arrow already. A nested field is named by its path."""
    import pyarrow as pa

    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        columns = [*data.items(), *((name, data.index.get_level_values(name)) for name in levels)]
        table = pa.table([_from_pandas(column) for _, column in columns], [str(name) for name, _ in columns])
    elif isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
    else:
        raise TypeError(f"expected a path, a pandas, Polars or Arrow table or a dict of columns, not {type(data)}")
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    texts = (pa.string(), pa.large_string(), pa.string_view())
    for i, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.value_type not in texts:
            table = table.set_column(i, field.name, table.column(i).cast(field.type.value_type))
    return table


def _from_pandas(column: Any) -> Any:
    import pyarrow as pa

    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Spreadsheets give columns that mix numbers and text.
        return pa.array(column.astype("string"), from_pandas=True)


def shared(table: "pa.Table") -> _native.Table:
    return _native.Table(table.__arrow_c_stream__())


def id_kind(table: "pa.Table | None", report: Report, role: str, columns: Mapping[str, Any] | None) -> str:
    """The type of the column that the reader took for `role`. A piece cut out of a column is text."""
    import pyarrow as pa

    if table is None or isinstance((columns or {}).get(role), Mapping):
        return TEXT
    name = report["rating"]["rows"]["columns"][0][role]
    kind = next(field.type for field in table.schema if field.name.strip() == name)
    return np.dtype(kind.to_pandas_dtype()).name if pa.types.is_integer(kind) or pa.types.is_floating(kind) else TEXT


def column(ids: NDArray[Any], rows: NDArray[Any]) -> "pa.Array":
    import pyarrow as pa

    return pa.array(ids, pa.large_string() if ids.dtype == object else None).take(rows)
