"""The docs' examples run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/using.md", "docs/training.md", "updn/metrics/vqa_metric/README.md"]
)
def test_python_examples_run(page, run_copy, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in ("data", world.data), ("store", world.extracted), ("photo.jpg", world.photos / "0.png"):
        (tmp_path / name).symlink_to(target)
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_added_encoder_passes_the_contract(tmp_path):
    for name in "updn", "tests":
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    page = "docs/adding-an-encoder.md"
    for folder, code in zip(("configuration", "modeling"), blocks(page, "python"), strict=True):
        (tmp_path / "updn" / folder / "bag.py").write_text(code)
    table = tmp_path / "updn" / "configuration" / "variants.py"
    table.write_text(table.read_text().replace("_TABLE = [", "_TABLE = [" + blocks(page, "text")[0]))
    assert "11 passed" in python("-m", "pytest", "tests/modeling", "-k", "bag", cwd=tmp_path).stdout


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
