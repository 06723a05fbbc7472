import json
import os
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from helpers import TINY, WORDS, photo, records, write_jsonl, write_siglip, write_store
from hub_stand_in import Hub
from huggingface_hub import constants, file_exists
from hypothesis import settings

import updn
from updn.cli import main

os.environ["ACCELERATE_USE_CPU"] = "true"  # Only the tests marked `gpu` use one, and they ask for it by name.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

TEXT_SIZES = {"vocab_size": len(WORDS) + 6, "hidden_size": 24, "num_attention_heads": 2, "intermediate_size": 32}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("network") and not hub_answers():
        pytest.skip("the Hub can't be reached")


@cache
def hub_answers():
    try:
        return file_exists("facebook/dinov2-small", "config.json")
    except Exception:
        return False


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["UPDN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_MODULES_CACHE"] = str(tmp_path_factory.mktemp("modules"))
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    transformers.utils.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("UPDN_TEST_DATA"):
        pytest.skip("UPDN_TEST_DATA does not name a folder of real data")
    return Path(os.environ["UPDN_TEST_DATA"])


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Tiny BERT, LXMERT, DINOv2 and SigLIP checkpoints in the layouts of the real ones, and a store of the last."""
    root = tmp_path_factory.mktemp("checkpoints")
    torch.manual_seed(1)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *WORDS]
    sizes = TEXT_SIZES | {"initializer_range": 0.2}
    lxmert = transformers.LxmertConfig(**sizes, l_layers=2, r_layers=1, x_layers=2, num_qa_labels=5)
    for name, model in [
        ("bert", transformers.BertForPreTraining(transformers.BertConfig(**sizes, num_hidden_layers=3))),
        ("lxmert", transformers.LxmertForPreTraining(lxmert)),
    ]:
        model.save_pretrained(root / name)
        transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(root / name)
    vision = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=48, patch_size=4
    )
    transformers.Dinov2Model(vision).save_pretrained(root / "vision")
    (root / "vision" / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    write_siglip(root / "siglip")
    (root / "photos").mkdir()
    for image in range(80):
        photo(image).save(root / "photos" / f"{image}.png")
    updn.build_features(root / "photos", root / "shared", str(root / "siglip"))
    return root


@pytest.fixture(scope="session")
def world(tmp_path_factory, checkpoints):
    """A data set with its photos, their extracted features, and a store of imported ones."""
    root = tmp_path_factory.mktemp("world")
    (root / "photos").mkdir()
    for image in range(80):
        photo(image).save(root / "photos" / f"{image}.png")
    write_jsonl(root / "data" / "train.jsonl", records(range(60)))
    write_jsonl(root / "data" / "test.jsonl", records(range(60, 80)))
    updn.build_features(root / "photos", root / "extracted", str(checkpoints / "vision"))
    store = write_store(root / "store", range(80))
    return SimpleNamespace(data=root / "data", photos=root / "photos", extracted=root / "extracted", store=store)


@pytest.fixture(scope="session")
def options(world):
    """Options for a training of about a second."""
    quick = {"epochs": 2, "batch_size": 16, "learning_rate": 0.01, "word_vectors": "none", "set": TINY}
    return {"variant": "gat", "data": world.data, "features": world.store} | quick


@pytest.fixture(scope="session")
def run(tmp_path_factory, world, options):
    """A finished run that reads photos. Tests that change it take `run_copy`."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    updn.train(**options | {"features": world.extracted, "output": folder, "epochs": 8})
    return folder


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. Returns its stdout or, with `fails=True`, its stderr."""

    def call(*arguments, fails=False):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        return err if fails else out

    return call


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the real Hub client at a loopback stand-in. `hub.env` does the same for another process."""
    server = Hub()
    cache = str(tmp_path / "hub-cache")
    server.env = {"HF_ENDPOINT": server.url, "HF_TOKEN": "hf_test", "HF_HUB_CACHE": cache, "HF_HUB_DISABLE_XET": "1"}
    server.env["HF_DATASETS_CACHE"] = cache
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def page():
    """A page in headless Chromium that may load nothing but local files and loopback."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.outside = []

        def guard(route):
            if route.request.url.startswith(("file:", "http://127.0.0.1:")):
                return route.continue_()
            page.outside.append(route.request.url)
            return route.abort()

        page.route("**/*", guard)
        yield page
        browser.close()
