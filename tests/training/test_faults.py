"""Interruptions, full disks, second writers and several processes."""

import errno
import json
import signal
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from helpers import TINY, flags, two_ranks
from safetensors.torch import load_file

import updn
from updn import UpdnError
from updn.training.learner import Learner

# Trains, and dies without warning halfway through writing its second checkpoint.
KILLED = """
import os, sys, torch
from updn.cli import main

save, saves = torch.save, []
def dying(state, stream):
    saves.append(1)
    if len(saves) == 2:
        stream.write(b"half a checkpoint")
        stream.flush()
        os.kill(os.getpid(), 9)
    save(state, stream)
torch.save = dying
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def settings(options):
    return options | {"variant": "gru", "epochs": 3, "objective": "lmh"}


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    updn.train(**settings, output=folder)
    return (folder / "model.safetensors").read_bytes()


def at_step(monkeypatch, number, action):
    """Call `action` before a step. Returns the list that counts the steps."""
    step, steps = Learner.step, []

    def counted(self, inputs, *arguments):
        steps.append(1)
        if len(steps) == number:
            action(inputs)
        return step(self, inputs, *arguments)

    monkeypatch.setattr(Learner, "step", counted)
    return steps


def test_killed_during_a_checkpoint(settings, unbroken, tmp_path, cli):
    command = ["train", *flags(**settings, output=tmp_path)]
    assert subprocess.run([sys.executable, "-c", KILLED, *command], capture_output=True).returncode == -9
    assert (tmp_path / "private" / "checkpoint.pt").exists() and not (tmp_path / "results.json").exists()
    cli(*command)
    assert (tmp_path / "model.safetensors").read_bytes() == unbroken and not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_changed_settings_are_refused(
    number, settings, unbroken, tmp_path, cli, monkeypatch
):
    steps = at_step(monkeypatch, 15, lambda _: signal.raise_signal(number))
    assert "Stopped after step 15 of 33" in cli("train", *flags(**settings, output=tmp_path), fails=True)
    with pytest.raises(UpdnError, match="seed was 0, not 1; epochs was 3, not 4"):
        updn.train(**settings | {"seed": 1, "epochs": 4}, output=tmp_path)
    with pytest.raises(UpdnError, match="features has other content"):
        updn.train(**settings | {"features": settings["features"].parent / "extracted"}, output=tmp_path)
    updn.train(**settings, output=tmp_path)
    assert len(steps) == 33 and (tmp_path / "model.safetensors").read_bytes() == unbroken


@pytest.mark.parametrize("fault", ["disk", "loss"])
def test_a_fault_keeps_the_last_good_checkpoint(fault, settings, unbroken, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        spoil = {
            "disk": lambda _: patch.setattr(torch, "save", full),
            "loss": lambda inputs: inputs["labels"].fill_(torch.nan),
        }
        at_step(patch, 15, spoil[fault])
        with pytest.raises(UpdnError, match="disk full" if fault == "disk" else "not finite by step 15"):
            updn.train(**settings, output=tmp_path)
    steps = at_step(monkeypatch, 0, None)
    updn.train(**settings, output=tmp_path)
    assert len(steps) == 22 and (tmp_path / "model.safetensors").read_bytes() == unbroken


def test_a_second_writer_is_refused(settings, tmp_path):
    with FileLock(tmp_path / "private" / "lock"), pytest.raises(UpdnError, match="Another process"):
        updn.train(**settings, output=tmp_path)


def test_overwriting_replaces_the_run_and_nothing_else(settings, unbroken, run_copy):
    (run_copy / "notes.txt").write_text("mine")
    updn.train(**settings, output=run_copy, overwrite=True)
    assert (run_copy / "model.safetensors").read_bytes() == unbroken and (run_copy / "notes.txt").exists()


def test_two_processes_match_one(options, tmp_path):
    # 162 questions in batches of 23: uneven halves, and a last batch of one that leaves a process empty.
    exact = {"batch_size": 23, "precision": "fp32", "learning_rate": 1e-3, "variant": "gru"}
    exact["set"] = TINY | {"attention_dropout": 0, "classifier_dropout": 0}
    one = updn.train(**options | exact, output=tmp_path / "one")
    log = two_ranks("updn.training", *flags(**options | exact, output=tmp_path / "two")).stderr
    two = json.loads((tmp_path / "two" / "results.json").read_text())
    assert (two["environment"]["processes"], two["data"]["questions"]) == (2, 162) and log.count("Epoch 1 of") == 1
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")), atol=1e-4, rtol=0
    )
    assert one["splits"] == two["splits"]
    curves = (json.loads((tmp_path / name / "private" / "curve.json").read_text()) for name in ("one", "two"))
    assert next(curves)[-1]["loss"] == pytest.approx(next(curves)[-1]["loss"], rel=1e-5)
