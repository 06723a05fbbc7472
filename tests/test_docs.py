"""The docs' examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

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


def test_the_plugin_example_runs_as_written(world, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(world.data)
    (tmp_path / "store").symlink_to(world.store)
    (tmp_path / "mine.py").write_text(blocks("docs/extending.md", "python")[0])
    commands = blocks("docs/extending.md", "bash")[0].replace("\\\n", "").splitlines()
    trained, scored = (cli(*command.split()[1:], *["--epochs", 2] * ("train" in command)) for command in commands)
    assert "holdout" in trained and "test" in scored


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
