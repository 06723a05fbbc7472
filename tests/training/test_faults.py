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
from updn.training.step import Step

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
    step, steps = Step.__call__, []

    def counted(self, part, number_of_step):
        steps.append(1)
        if len(steps) == number:
            action(part.inputs)
        return step(self, part, number_of_step)

    monkeypatch.setattr(Step, "__call__", counted)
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
    with pytest.raises(UpdnError, match="features was made-up, not vision; store has other content"):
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
            "loss": lambda inputs: inputs["visual_feats"].fill_(torch.nan),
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


def test_overwriting_replaces_only_the_run_and_only_once_the_new_one_is_whole(
    settings, unbroken, run_copy, monkeypatch
):
    (run_copy / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in run_copy.rglob("*") if path.is_file()}
    steps = at_step(monkeypatch, 15, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        updn.train(**settings, output=run_copy, overwrite=True)
    assert before == {path: path.read_bytes() for path in before} and updn.load_model(run_copy)
    updn.train(**settings, output=run_copy, overwrite=True)
    assert len(steps) == 33 and not [*run_copy.glob("*gat*"), *run_copy.glob("extractor/*"), *run_copy.rglob("*.pt")]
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


def test_what_cannot_be_done_as_asked_is_refused(settings, tmp_path, monkeypatch):
    missing = "mps" if torch.cuda.is_available() else "cuda"
    with pytest.raises(UpdnError, match=f"finds no {missing} device"):
        updn.train(**settings, output=tmp_path, device=missing)
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    with pytest.raises(UpdnError, match="does not accumulate gradients"):
        updn.train(**settings, output=tmp_path)


def test_running_out_of_memory_names_the_batch_size_and_loses_nothing(settings, unbroken, tmp_path, monkeypatch):
    def full(_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    steps = at_step(monkeypatch, 15, full)
    with pytest.raises(UpdnError, match="--batch-size"):
        updn.train(**settings, output=tmp_path)
    updn.train(**settings, output=tmp_path)
    assert len(steps) == 15 + 22 and (tmp_path / "model.safetensors").read_bytes() == unbroken
