"""Parquet and spreadsheets as other libraries write them, and our Parquet as they read it."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from binary import recoflow

TIMES = [dt.datetime(2024, 3, day, 10, 30, tzinfo=dt.UTC) for day in (1, 9, 20, 21)]
LOCAL = [(time + dt.timedelta(hours=9)).replace(tzinfo=None) for time in TIMES]
LOG = {"user": [17850, 17850, 2, None], "item": ["A", "é", "A", "A"], "action": ["view", "cart", "view", "view"]}


def rate(path):
    recoflow(f"rate {path} --out ratings.parquet")
    return sorted(pq.read_table("ratings.parquet").to_pylist(), key=str)


Path("recoflow.toml").write_text("[log]\ntime_zone = 'Asia/Tokyo'\n")
pyarrow.csv.write_csv(pa.table(LOG | {"time": TIMES}), "clean.csv")
clean = rate("clean.csv --as-of 2024-04-01")
assert [(row["user"], row["item"]) for row in clean] == [("17850", "A"), ("17850", "é"), ("2", "A")]

tables = [
    LOG | {"time": TIMES},
    LOG | {"time": pa.array(LOCAL, pa.timestamp("ns"))},
    LOG | {"time": [time.timestamp() for time in TIMES], "user": pa.array(LOG["user"], pa.float64())},
    LOG
    | {"time": TIMES, "user": pa.array(LOG["user"], pa.uint16()), "item": pa.array(LOG["item"]).dictionary_encode()},
    LOG | {"time": TIMES, "user": [{"id": Decimal(user)} if user else None for user in LOG["user"]]},
]
for columns, codec in zip(tables, ["snappy", "zstd", "gzip", "lz4", "none"], strict=True):
    pq.write_table(pa.table(columns), "log.parquet", compression=codec, row_group_size=3)
    assert rate("log.parquet --as-of 2024-04-01") == clean, columns
pq.write_to_dataset(pa.table(tables[0]), "partitioned", ["action"], use_deprecated_int96_timestamps=True)
assert rate("partitioned --as-of 2024-04-01") == clean

# A dictionary that the writer gives up partway through a row group, with nulls before and after.
many = pa.table({"user": [f"u{i // 3}" if i % 7 else None for i in range(30_000)], "item": ["a", "b", None] * 10_000})
pyarrow.csv.write_csv(many, "many.csv")
pq.write_table(many, "many.parquet", dictionary_pagesize_limit=2048, data_page_size=1024)
assert rate("many.parquet") == rate("many.csv")

book = openpyxl.Workbook()
for row in [["Events in March"], [], [None, "User", "Item", "Action", "Time"], []]:
    book.active.append(row)
for row in zip(*LOG.values(), LOCAL, strict=True):
    book.active.append([None, *row])
book.save("log.xlsx")
assert rate("log.xlsx --as-of 2024-04-01") == clean

recoflow("generate --events 300000 --out shop")
recoflow("run shop --top 30 --ranking als --rank 5 --out lists.parquet")
recoflow("recommend recoflow-data/model --top 30 --out lists.csv")
lists = pq.read_table("lists.parquet")
assert lists.equals(
    pyarrow.csv.read_csv("lists.csv", convert_options=pyarrow.csv.ConvertOptions(column_types=lists.schema)).cast(
        lists.schema
    )
)
users = pq.read_table("recoflow-data/model/users")
assert users.column_names == ["id", "factors"] and users["factors"].type.value_type == pa.float32()
assert {len(factors) for factors in users["factors"].to_pylist()} == {5}
