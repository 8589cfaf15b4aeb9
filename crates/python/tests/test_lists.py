"""Lists, scores and reasons, held to NumPy and to the command line."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recoflow import ALS, Error, SettingsError


def history(ratings, user):
    return {row["item"]: row["rating"] for row in ratings.to_pylist() if row["user"] == user}


def test_recommend_is_the_best_of_the_unseen(model, ratings):
    for user in (0, 17, 299):
        scores = model.item_factors @ model.user_factors[user]
        best = [item for item in np.argsort(-scores) if item not in history(ratings, user)]
        items, found = model.recommend(user, 1000)
        assert items.tolist() == best
        assert_allclose(found, scores[best], atol=1e-5)
        assert model.recommend(user, 3, deny=[best[1], "unknown"])[0].tolist() == [best[0], *best[2:4]]
        allowed = [best[9], best[4], best[6], *history(ratings, user)]
        assert model.recommend(user, allow=allowed, deny={best[6]})[0].tolist() == [best[4], best[9]]
        assert len(model.recommend(user, allow=[])[0]) == 0


@pytest.mark.parametrize(
    ("line", "method", "subject", "listed"),
    [
        ("recommend", "recommend", "user", "item"),
        ("similar", "similar_items", "item", "similar"),
        ("similar --users", "similar_users", "user", "similar"),
    ],
)
def test_the_command_line_makes_the_same_lists_from_a_saved_model(model, command, line, method, subject, listed):
    model.save("model")
    command(f"{line} model --top 7 --out lists.parquet")
    for id, theirs in pq.read_table("lists.parquet").to_pandas().groupby(subject):
        ids, scores = getattr(model, method)(int(id), 7)
        assert_array_equal(ids, theirs[listed].astype(int))
        assert_array_equal(scores, theirs["score"])


@pytest.mark.parametrize(("rank", "isa"), [(33, None), (48, "scalar")])
def test_similar_items_stay_exact_in_a_catalogue_beyond_the_cache(command, monkeypatch, rank, isa):
    if isa:
        monkeypatch.setenv("RECOFLOW_ISA", isa)
    # With few users, many items are equal or nearly so.
    random = np.random.default_rng(rank)
    ratings = {"user": random.integers(0, 40, 30_000), "item": random.integers(0, 12_000, 30_000)}
    model = ALS(rank, iterations=2).fit(ratings | {"rating": random.integers(1, 3, 30_000)})
    model.save("model")
    sample = model.item_ids[::50].tolist()
    command(f"similar model --top 7 --out lists.parquet --for {' --for '.join(map(str, sample))}")
    theirs = pq.read_table("lists.parquet").to_pandas().groupby("item")["similar"].agg(list)
    assert [model.similar_items(item, 7)[0].astype(str).tolist() for item in sample] == [theirs[str(i)] for i in sample]


def test_recommend_all(model):
    assert model.recommend_all(2)["user"].to_pylist() == [user for user in range(300) for _ in range(2)]
    with pytest.warns(UserWarning, match="does not know 1 of"):
        table = model.recommend_all(4, users=pa.array([9, 1000, 2]), deny=range(50))
    expected = [
        {"user": user, "rank": rank, "item": item, "score": score}
        for user in (9, 2)
        for rank, (item, score) in enumerate(zip(*model.recommend(user, 4, deny=range(50)), strict=True), 1)
    ]
    assert table.to_pylist() == expected
    assert model.recommend_all(users=[]).num_rows == 0


def test_a_history_gets_the_list_of_the_user_who_has_it(ratings):
    model = ALS(rank=12, solver="exact").fit(ratings)
    items, scores = model.recommend_from(history(ratings, 5) | {"unknown": 3})
    assert_array_equal(items, model.recommend(5)[0])
    assert_allclose(scores, model.recommend(5)[1], rtol=1e-3)
    assert_array_equal(model.recommend_from([4, 9, 4])[1], model.recommend_from({4: 2, 9: 1})[1])


def test_score_and_explain(model, ratings):
    scores = model.score([3, 3, 1000], np.array([8, 1000, 8]))
    assert_allclose(scores, [model.user_factors[3] @ model.item_factors[8], np.nan, np.nan], rtol=1e-5)
    why = model.explain(3, 8)
    assert {part["item"]: part["rating"] for part in why["contributions"]} == history(ratings, 3)
    assert sum(part["contribution"] for part in why["contributions"]) == pytest.approx(scores[0], rel=1e-5)


def test_spark_folders_keep_ids_and_seen_items(model, ratings):
    model.export_spark("spark")
    back = ALS(objective="implicit", regularization=20).import_spark("spark", ratings)
    assert back.recommend_all().equals(model.recommend_all())


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda model: model.recommend(1000), KeyError, "user `1000`"),
        (lambda model: model.similar_items("x"), KeyError, "item `x`"),
        (lambda model: model.explain(1, 1000), KeyError, "item `1000`"),
        (lambda model: model.recommend([1, 2]), TypeError, "one id, not list"),
        (lambda model: model.recommend(1, deny="12"), TypeError, "not a string"),
        (lambda model: model.recommend(1, 0), SettingsError, "1 or more"),
        (lambda model: model.recommend_all(-1), SettingsError, "1 or more"),
        (lambda model: model.recommend_from([]), KeyError, "none of these"),
        (lambda model: model.recommend_from({1: float("nan")}), ValueError, "finite"),
        (lambda model: model.score([1], [1, 2]), SettingsError, "do not pair"),
        (lambda _: ALS().recommend(1), Error, "not trained"),
        (lambda _: ALS.load("."), Error, "not a model"),
    ],
)
def test_bad_calls(model, call, kind, message):
    with pytest.raises(kind, match=message):
        call(model)


def test_save_spares_a_folder_that_is_no_model(model, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    with pytest.raises(Error):
        model.save(tmp_path / "mine")
    assert (tmp_path / "mine/notes.txt").read_text() == "keep"
