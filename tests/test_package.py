"""The package as a whole: light imports, one-way layers, and the demo."""

import ast
import json
from pathlib import Path

from helpers import python

import updn

LAYERS = [["configuration"], ["metrics", "modeling"], ["data"], ["training"], ["hub_cards"], ["robustness"], ["cli"]]


def test_help_imports_nothing_heavy():
    code = "import sys, updn.cli; updn.cli.build_parser().format_help(); print(*sys.modules)"
    assert not {"torch", "transformers", "numpy", "datasets"} & set(python("-c", code).stdout.split())


def test_every_public_name_loads():
    assert all(callable(getattr(updn, name)) for name in updn.__all__) and len(updn.__all__) > 15


def test_imports_run_one_way():
    level = {name: place for place, names in enumerate(LAYERS) for name in names}
    for name in level:
        for path in (Path(updn.__file__).parent / name).rglob("*.py"):
            modules = [
                node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
            ]
            used = {module.split(".")[1] for module in modules if module.startswith("updn.")} & level.keys() - {name}
            assert path.name == "__main__.py" or all(level[other] < level[name] for other in used), path


def test_variants_prints_json(cli):
    assert [row["name"] for row in json.loads(cli("variants", "--json"))][:2] == ["gru", "gru-sum"]
    assert "mmt†" in cli("variants")


def test_the_demo_beats_guessing_from_the_question(tmp_path, cli):
    result = updn.run_demo(tmp_path)
    for model in "gru", "gat":
        for split in "holdout", "test":
            assert result["accuracy"][model][split] > result["accuracy"]["question alone"][split] + 15
    assert "Priors and predictions" in result["report"].read_text()
    assert "The data is generated" in cli("demo", "--output", tmp_path)
