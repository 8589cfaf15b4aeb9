"""Models move between recoflow and real Spark with equal predictions, and both solve the same equations."""

import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import SparkSession

from binary import recoflow

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.sql.shuffle.partitions", 1).getOrCreate()

random = np.random.default_rng(1)
users, items = np.nonzero(random.random((60, 40)) < 0.3)
columns = {"user": users - 5, "item": items * 1000, "rating": random.integers(-1, 6, len(users)).astype(float)}
pq.write_table(pa.table(columns), "ratings.parquet")
ratings = spark.read.parquet("ratings.parquet")


def predictions(frame):
    return {(str(row.user), str(row.item)): row.prediction for row in frame.collect()}


def assert_scores(model, pairs, expected, tolerance=1e-5):
    recoflow(f"score {model} {pairs} --out scores.parquet")
    found = {(row["user"], row["item"]): row["score"] for row in pq.read_table("scores.parquet").to_pylist()}
    assert found.keys() == expected.keys()
    np.testing.assert_allclose([found[pair] for pair in expected], list(expected.values()), atol=tolerance)


for flags, settings in [
    ("--objective spark-explicit", {}),
    ("--objective spark-implicit --alpha 3", {"implicitPrefs": True, "alpha": 3.0}),
    ("--objective spark-explicit --solver nonnegative", {"nonnegative": True}),
]:
    als = ALS(rank=6, regParam=0.2, seed=1, numUserBlocks=1, numItemBlocks=1, **settings)
    early = als.setMaxIter(2).fit(ratings)
    early.write().overwrite().save("early")
    recoflow(f"import early --out imported --ratings ratings.parquet --regularization 0.2 {flags}")
    assert_scores("imported", "ratings.parquet", predictions(early.transform(ratings)))
    # From Spark's second iteration, two of ours arrive at Spark's fourth.
    same = f"--rank 6 --regularization 0.2 {flags}"
    recoflow(f"train ratings.parquet --out continued --warm-start imported --iterations 2 {same}")
    assert_scores("continued", "ratings.parquet", predictions(als.setMaxIter(4).fit(ratings).transform(ratings)), 2e-3)

recoflow("export continued --out exported")
assert_scores("continued", "ratings.parquet", predictions(ALSModel.load("exported").transform(ratings)))

# Ids that Spark cannot hold go through a table, both ways.
pq.write_table(pa.table(columns | {"user": [f"user {user}" for user in users], "item": items + 2**40}), "wide.parquet")
recoflow("train wide.parquet --out wide --rank 6")
recoflow("export wide --out exported")
names = [spark.read.parquet(f"exported/{side}Ids").toDF(side, f"{side}_name") for side in ("user", "item")]
pairs = spark.read.parquet("wide.parquet").selectExpr("user AS user_name", "string(item) AS item_name")
scored = ALSModel.load("exported").transform(pairs.join(names[0], "user_name").join(names[1], "item_name"))
expected = predictions(scored.selectExpr("user_name AS user", "item_name AS item", "prediction"))
assert_scores("wide", "wide.parquet", expected)
recoflow("import exported --out returned")
assert_scores("returned", "wide.parquet", expected)
