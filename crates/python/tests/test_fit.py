"""Every kind of input gives the command line's model, and ids come back as they were given."""

import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from recoflow import ALS, Error, SettingsError


def coo(table):
    return sp.coo_array((table["rating"].to_numpy(), (table["user"].to_numpy(), table["item"].to_numpy())))


def as_text(table, kind):
    return table.cast(pa.schema({"user": pa.string(), "item": pa.string(), "rating": pa.float64()})).cast(
        pa.schema({"user": kind, "item": kind, "rating": pa.float64()})
    )


NUMBERED = {
    "pandas": lambda table: table.to_pandas(),
    "shuffled": lambda table: table.to_pandas().sample(frac=1, random_state=1),
    "indexed": lambda table: table.to_pandas().set_index(["user", "item"]),
    "categories": lambda table: table.to_pandas().astype({"user": "category", "rating": "int8"}),
    "floats": lambda table: table.to_pandas().astype({"user": "float64", "item": "uint16"}),
    "polars": pl.from_arrow,
    "dict": lambda table: table.to_pydict(),
    "reader": lambda table: table.to_reader(1000),
    "nested": lambda table: pa.table({"event": table.to_struct_array()}),
    "coo": coo,
    "csr": lambda table: sp.csr_matrix(coo(table)),
    "csc": lambda table: coo(table).tocsc().astype(np.int64),
}
TEXTS = {
    "string": lambda table: as_text(table, pa.string()),
    "pandas": lambda table: table.to_pandas().astype({"user": "str", "item": "str"}),
    "categories": lambda table: (
        as_text(table, pa.string()).to_pandas().astype({"user": "category", "item": "category"})
    ),
    "polars": lambda table: pl.from_arrow(table).cast({"user": pl.String, "item": pl.String}),
    "enums": lambda table: TEXTS["polars"](table).cast({"user": pl.Categorical, "item": pl.Categorical}),
    "views": lambda table: as_text(table, pa.string_view()),
}


@pytest.mark.parametrize("kind", NUMBERED)
def test_numbered_inputs_give_the_same_bits(kind, ratings, model):
    other = ALS(rank=12, threads=3).fit(NUMBERED[kind](ratings))
    assert_array_equal(other.user_ids, np.arange(300))
    assert_array_equal(other.user_factors, model.user_factors)
    assert_array_equal(other.item_factors, model.item_factors)


@pytest.mark.parametrize("kind", TEXTS)
def test_text_inputs_give_the_same_bits(kind, ratings, model):
    other = ALS(rank=12).fit(TEXTS[kind](ratings))
    assert_array_equal(other.item_factors, model.item_factors[other.item_ids.astype(int)])
    assert other.recommend("7")[0].tolist() == [str(item) for item in model.recommend(7)[0]]


def test_the_command_line_trains_the_same_model(ratings, model, command):
    pq.write_table(ratings, "ratings.parquet")
    command("train ratings.parquet --rank 12 --out theirs")
    loaded = ALS.load("theirs", integer_ids=True)
    assert_array_equal(loaded.user_factors, model.user_factors)
    assert loaded.settings == model.settings
    assert_array_equal(ALS.load("theirs").user_factors, ALS(rank=12).fit("ratings.parquet").user_factors)


@pytest.mark.parametrize(
    "users",
    [
        np.array([1, 4294967297, 9007199254740993, 18446744073709551615], np.uint64),
        np.array([-(2**63), -1, 0, 2**63 - 1]),
        np.array([0.5, 17850.0, 1e22, -3.0]),
        np.array(["007", "7", "a:b", "用户"], object),
    ],
)
def test_ids_come_back_as_given(users):
    table = {"user": np.repeat(users, 2), "item": np.roll(np.repeat(users, 2), 1), "rating": np.ones(8)}
    ALS(rank=2, regularization=0.1).fit(table).save("model")
    model = ALS.load("model")
    assert model.user_ids.dtype == users.dtype and sorted(model.user_ids) == sorted(users)
    for i, user in enumerate(users.tolist()):
        assert set(model.recommend(user)[0].tolist()) == {users.tolist()[(i + step) % 4] for step in (1, 2)}
    assert set(model.recommend_all()["user"].to_pylist()) == set(users.tolist())


def test_integer_ids_never_merges_spellings():
    ALS(rank=2, regularization=0.1).fit({"user": ["007", "7"], "item": [1, 2], "rating": [1, 1]}).save("model")
    with pytest.raises(SettingsError, match="not all 64-bit integers"):
        ALS.load("model", integer_ids=True)


def test_a_matrix_keeps_its_shape_and_adds_repeats():
    repeats = sp.csr_array(([2.0, 1.0, 3.0, 1.0, 4.0], [3, 0, 3, 0, 1], [0, 3, 3, 5, 5]), shape=(4, 5))
    ALS(rank=2, regularization=0.1).fit(repeats).save("model")
    assert repeats.indices.tolist() == [3, 0, 3, 0, 1]
    model, plain = ALS.load("model"), ALS(rank=2, regularization=0.1).fit(sp.csr_array(repeats.toarray()))
    assert_array_equal(model.user_factors, plain.user_factors)
    assert model.user_factors.any(axis=1).tolist() == [True, False, True, False]
    assert model.item_factors.shape == (5, 2)
    assert model.recommend(0)[0].tolist() == [1]
    with pytest.raises(KeyError, match="no ratings of the user `1`"):
        model.recommend(1)


def test_factors_are_read_only_views_that_outlive_their_model(ratings):
    model = ALS(rank=12).fit(TEXTS["string"](ratings))
    factors = model.user_factors
    before = factors.copy()
    assert not factors.flags.owndata
    with pytest.raises(ValueError, match="WRITEABLE"):
        factors.flags.writeable = True
    model.fit(ratings.slice(0, 1000))
    del model
    gc.collect()
    ALS(rank=12, seed=2).fit(ratings)
    assert_array_equal(factors, before)


def test_columns_nulls_and_mixed_ids():
    frame = pd.DataFrame({"who": [1, 1, 2, None], "what": [85123, "85123A", 85123, 5], "n": 1, "other": [{}, 1, "", 2]})
    with pytest.warns(UserWarning, match=r"left out \(no user\): 1"):
        model = ALS(rank=2, regularization=0.1).fit(frame, columns={"user": "who", "item": "what", "rating": "n"})
    assert model.recommend(2)[0].tolist() == ["85123A"]


def test_text_under_a_null_is_no_id():
    users = pc.if_else([True, False, True], pa.array(["a", "hidden", "b"]), None)
    with pytest.warns(UserWarning, match="no user"):
        model = ALS(rank=2, regularization=0.1).fit({"user": users, "item": [1, 2, 3], "rating": [1, 1, 1]})
    assert sorted(model.user_ids) == ["a", "b"]


def test_loss_and_warm_start(ratings, model):
    def losses(fitted):
        return [step["loss"] for step in fitted.report["training"]["iterations"]]

    model.save("earlier")
    cold = losses(ALS(rank=12, iterations=3).fit(ratings, loss=True))
    warm = losses(ALS(rank=12, iterations=1).fit(ratings, loss=True, warm_start="earlier"))
    assert cold[0] > cold[1] > cold[2] > warm[0]


def out_of_range():
    matrix = sp.csr_array(np.eye(3))
    matrix.indices[1] = -4
    return matrix


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (np.eye(3), TypeError, "expected a path"),
        (None, TypeError, "expected a path"),
        ("nowhere.csv", Error, "no file found"),
        ({"a": [1], "b": [2]}, SettingsError, "no user column among `a`, `b`"),
        ({"user": [], "item": []}, Error, "no rows"),
        ({"user": [1, 2], "item": [1, 2], "rating": [1, float("nan")]}, Error, "Line 2: the rating is missing"),
        ({"user": [1], "item": [1], "rating": ["good"]}, Error, "malformed"),
        ({"user": ["x" * 2000], "item": [1], "rating": [1]}, Error, "longer than 1024"),
        ({"user": pa.array([1], pa.duration("s")), "item": [1], "rating": [1]}, Error, "cannot be read"),
        (sp.csr_array((3, 3)), Error, "no entries"),
        (sp.csr_array(np.array([[np.inf, 1]])), Error, "not a finite number"),
        (sp.csr_array(np.array([[1j]])), TypeError, "real numbers"),
        (sp.csr_array((1, 2**40)), SettingsError, "fewer than"),
        (out_of_range(), Error, "malformed"),
    ],
)
def test_bad_data(data, kind, message):
    with pytest.raises(kind, match=message):
        ALS(rank=2).fit(data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 0}, "rank must be from 1 to 4096"),
        ({"rank": -1}, "rank"),
        ({"rank": "big"}, "rank"),
        ({"alpha": float("nan")}, "finite"),
        ({"objective": "implict"}, "did you mean `implicit`"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        ALS(**settings)
