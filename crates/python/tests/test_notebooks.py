"""Every notebook runs, and draws. The public data sets are stood in for by generated files of their layout."""

from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

NOTEBOOKS = Path(__file__).parents[3] / "notebooks"


@pytest.fixture
def downloads(shop):
    events, items = pd.read_csv(shop / "events.csv"), pd.read_csv(shop / "items.csv")
    random = np.random.default_rng(1)

    Path("ml-latest-small").mkdir()
    stars = events.drop_duplicates(["user", "item"]).set_axis(["userId", "movieId", "rating", "timestamp"], axis=1)
    stars.assign(rating=random.integers(1, 11, len(stars)) / 2).to_csv("ml-latest-small/ratings.csv", index=False)
    films = items[["item", "title", "category"]].set_axis(["movieId", "title", "genres"], axis=1)
    films.to_csv("ml-latest-small/movies.csv", index=False)

    lines = events.tail(5000).merge(items, on="item")
    invoices = {
        "InvoiceNo": 536_000 + lines.index // 10,
        "StockCode": [f"{item}A" if item % 5 == 0 else item for item in lines["item"]],
        "Description": lines["title"],
        "Quantity": random.choice([1, 6, 12, -1], len(lines), p=[0.5, 0.3, 0.18, 0.02]),
        "InvoiceDate": pd.to_datetime(lines["time"], unit="s"),
        "UnitPrice": 2.55,
        "CustomerID": lines["user"].where(random.random(len(lines)) > 0.2),
        "Country": "United Kingdom",
    }
    pd.DataFrame(invoices).to_excel("Online Retail.xlsx", index=False)


@pytest.mark.parametrize("name", sorted(path.name for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebook(name, downloads, monkeypatch):
    for variable in ("MOVIELENS", "ONLINE_RETAIL"):
        monkeypatch.delenv(variable, raising=False)
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are committed without outputs"
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": "."}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
