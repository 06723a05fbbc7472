"""The package as a whole: light imports, and the demo."""

import json
import os
import platform
import sys

import pytest
from helpers import python

import updn


def test_help_imports_nothing_heavy():
    code = "import sys, updn.cli; updn.cli.build_parser().format_help(); print(*sys.modules)"
    assert not {"torch", "transformers", "numpy", "datasets"} & set(python("-c", code).stdout.split())


def test_every_public_name_loads():
    assert all(callable(getattr(updn, name)) for name in updn.__all__) and len(updn.__all__) > 15


def test_variants_prints_json(cli):
    assert [row["name"] for row in json.loads(cli("variants", "--json"))][:3] == ["grounded", "gru", "gru-sum"]
    assert "mmt†" in cli("variants")


@pytest.mark.network
def test_the_demo_beats_guessing_from_the_question(tmp_path, cli):
    result = updn.run_demo(tmp_path)
    for model in "gru", "gat":
        for split in "holdout", "test":
            assert result["accuracy"][model][split] > result["accuracy"]["question alone"][split] + 15
    assert "Priors and predictions" in result["report"].read_text()
    assert "The data is generated" in cli("demo", "--output", tmp_path)


def with_stand_in_jax(folder):
    """An environment in which `jax` looks installed to the libraries that would use it."""
    for name in "jax", "jaxlib":
        (folder / f"{name}.py").write_text('__version__ = "0.4.30"\n')
        (folder / f"{name}-0.4.30.dist-info").mkdir()
        (folder / f"{name}-0.4.30.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 0.4.30\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


def test_only_the_command_changes_its_process(run, world, tmp_path):
    code = """
import ctypes, sys, updn
opened, load = [], ctypes.CDLL
ctypes.CDLL = lambda name, *more, **options: opened.append(name) or load(name, *more, **options)
updn.evaluate(*sys.argv[1:])
print(None in opened, "jax" in sys.modules)
import updn.cli
sys.argv[1:] = ["nowhere", "--data", "nothing"]
updn.cli.run("evaluate")
print(None in opened)
import jax
"""
    printed = python("-c", code, run, world.data, world.extracted, env=with_stand_in_jax(tmp_path)).stdout.split()
    assert printed == ["False", "False", str(platform.libc_ver()[0] == "glibc")]
