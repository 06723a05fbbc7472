"""What only a GPU can check: `pytest -m gpu`."""

import json
import signal

import pytest
import torch
from helpers import tiny_fields
from safetensors.torch import load_file

import updn
from updn.data import batches
from updn.training import step
from updn.training.objectives import OBJECTIVES

pytestmark = pytest.mark.gpu

EAGER = "without a CUDA graph"


class Reading(updn.Objective):
    def forward(self, model, batch):
        return super().forward(model, batch) * (batch.labels.sum().item() > 0)


@pytest.fixture
def train(options, tmp_path, caplog):
    """Trains on the GPU, and returns the weights and the log."""

    def call(name, **changes):
        caplog.clear()
        with caplog.at_level("INFO", "updn"):
            updn.train(**options | {"device": "cuda", "epochs": 3} | changes, output=tmp_path / name)
        return load_file(tmp_path / name / "model.safetensors"), caplog.text

    return call


def refuse(_):
    raise RuntimeError("turned off")


@pytest.mark.parametrize("variant", ["gru", "gat", "transformer", "bert", "sbert", "lxmert-scratch"])
def test_a_graph_equals_the_eager_step(variant, train, checkpoints, monkeypatch):
    changes = {"variant": variant, "set": tiny_fields(variant, checkpoints), "precision": "fp32", "learning_rate": 1e-3}
    graphed, log = train("graph", **changes)
    assert EAGER not in log
    monkeypatch.setattr(step, "capture", refuse)
    eager, log = train("eager", **changes)
    assert log.count(EAGER) == 1
    torch.testing.assert_close(graphed, eager, atol=2e-3, rtol=0)


def test_a_resumed_run_equals_an_unbroken_one(train, monkeypatch):
    unbroken, _ = train("unbroken", objective="ssl")
    call = step.Step.__call__

    def interrupted(self, part, number):
        if number == 14:
            signal.raise_signal(signal.SIGINT)
        return call(self, part, number)

    monkeypatch.setattr(step.Step, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt, match="after step 15 of"):
        train("resumed", objective="ssl")
    torch.testing.assert_close(train("resumed", objective="ssl")[0], unbroken, atol=1e-5, rtol=0)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_captures(objective, train):
    assert EAGER not in train("run", objective=objective)[1]


@pytest.mark.parametrize("changes", [{"precision": "fp16"}, {"recipe": "butd"}, {"variant": "gru"}, {}])
def test_a_compiled_graph_learns(changes, train, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "COMPILE_FROM", 0)
    assert EAGER not in train("run", epochs=8, **changes)[1]
    assert json.loads((tmp_path / "run" / "results.json").read_text())["splits"]["test"]["by_answer_type"]["other"] > 90


def test_what_cannot_be_captured_runs_eagerly(train, monkeypatch):
    assert train("reading", objective=Reading)[1].count(EAGER) == 1
    monkeypatch.setattr(batches, "_uploaded", {})
    monkeypatch.setattr(batches, "_free_memory", lambda _: 0)
    assert train("streamed")[1].count("is streamed") == 1


def test_evaluation_on_the_gpu_agrees_with_the_cpu(run, world):
    on_gpu, on_cpu = (updn.evaluate(run, world.data, images=world.photos, device=one) for one in ("cuda", "cpu"))
    assert on_gpu["accuracy"] == pytest.approx(on_cpu["accuracy"], abs=4)
