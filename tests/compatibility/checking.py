"""What the releases' tests share."""

import html
import json
import re
from pathlib import Path

import pytest
import torch
from making import logits

import updn


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def assert_same_store(expected):
    store = updn.FeatureStore("store")
    assert len(store) == 30 and store.digest == expected["digest"]
    for name in 25, "025.png", "photos/25.png":
        assert store[name].features.tolist() == expected["features"] and store[name].boxes.tolist() == expected["boxes"]


def assert_same_logits(run, expected, folder, **options):
    """The model gives the `expected` logits, and still does after it is saved to `folder` and loaded again."""
    model, processor = updn.load_model(run, **options)
    torch.testing.assert_close(logits(model, processor), torch.tensor(expected), atol=1e-4, rtol=1e-4)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    model, processor = updn.load_model(folder, **options)
    torch.testing.assert_close(logits(model, processor), torch.tensor(expected), atol=1e-4, rtol=1e-4)


def assert_same_scores(found, expected):
    assert (found["count"], found["accuracy"]) == (expected["count"], pytest.approx(expected["accuracy"]))
    assert found["by_answer_type"] == pytest.approx(expected["by_answer_type"])


def study_figures(study):
    return {
        (result["model"], name): figure["mean"]
        for result in study["results"]
        for name, figure in result["figures"].items()
        if name in ("holdout", "test", "test/other")
    }


def weight_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.safetensors")}


def reported_accuracy(report):
    """Each model's mean accuracy on the test split, as its cell of the report's first table shows it."""
    page = Path(report).read_text("utf-8")
    table = page[page.index("<table>") : page.index("</tbody>")]
    header, *rows = [_cells(row) for row in re.findall(r"<tr>(.*?)</tr>", table, re.DOTALL)]
    (column,) = [place for place, heading in enumerate(header) if re.fullmatch(r"test( \(n=\d+\))?", heading.lower())]
    return {row[0]: row[column].split()[0] for row in rows}


def _cells(row):
    cells = re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row, re.DOTALL)
    return [html.unescape(re.sub(r"<[^>]+>", "", cell)).strip() for cell in cells]
