"""The docs' examples run, and their links lead somewhere."""

import inspect
import json
import re
from pathlib import Path

import pytest

import updn
from updn.metrics.results import SplitResult
from updn.runs.record import RunRecord

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/using.md", "docs/training.md", "docs/scoring.md", "updn/metrics/vqa_metric/README.md"]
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


def first_cells(text):
    """The names in code style in the first column of a page's tables."""
    return [name for cell in re.findall(r"^\| (`.*?`) \|", text, re.MULTILINE) for name in re.findall("`(.*?)`", cell)]


def test_the_reference_has_every_public_name_with_its_arguments():
    listed = first_cells((ROOT / "docs/reference.md").read_text().partition("## `results.json`")[0])
    assert {entry.partition("(")[0] for entry in listed} | {"UpdnError"} == set(updn.__all__)
    for name, _, arguments in (entry.partition("(") for entry in listed if "(" in entry):
        functions = eval(f"lambda {arguments[:-1]}: None"), getattr(updn, name)
        documented, real = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()] for f in functions
        )
        assert documented == real, name


def test_the_reference_has_every_field_of_a_runs_record(run):
    top, _, split = (
        (ROOT / "docs/reference.md").read_text().partition("## `results.json`")[2].partition("Each split has")
    )
    record = json.loads((run / "results.json").read_text())
    assert set(first_cells(top)) == set(record) == set(RunRecord.__annotations__)
    named = set(
        re.findall(r"`(\w+)", split + (ROOT / "docs/scoring.md").read_text() + (ROOT / "docs/using.md").read_text())
    )
    assert set(record["splits"]["holdout"]) <= set(SplitResult.__annotations__) <= named | {"split"}


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    targets = [(page.parent / path if path else page, anchor) for page, path, anchor in links]
    assert targets and not [(to, at) for to, at in targets if not to.exists() or (at and at not in anchors(to))]
