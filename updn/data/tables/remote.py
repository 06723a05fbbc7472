"""Find a data set on the Hub, or download the official files of VQAv2 and VQA-CP v2."""

import logging
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from updn.cache import cache_folder
from updn.data.files import SourceFile
from updn.data.tables.split_names import SPLIT_NAMES, split_in
from updn.errors import UpdnError, brief

logger = logging.getLogger(__name__)

_VQA = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
_VQA_CP = "https://computing.ece.vt.edu/~aish/vqacp"
OFFICIAL_FILES = {
    "vqav2": [
        f"{_VQA}/v2_{kind}_{split}_mscoco.zip" for split in ("Train", "Val") for kind in ("Questions", "Annotations")
    ],
    "vqa-cp-v2": [
        f"{_VQA_CP}/vqacp_v2_{split}_{kind}.json"
        for split in ("train", "test")
        for kind in ("questions", "annotations")
    ],
}
_PAGES = {"vqav2": "https://visualqa.org/download.html", "vqa-cp-v2": "https://www.iro.umontreal.ca/~agrawal/vqa-cp/"}


def official_folder(name: str) -> Path:
    """The cache folder of an official data set, filled on first use. `UPDN_MIRROR` names another host."""
    folder, mirror = cache_folder() / "data" / name, os.environ.get("UPDN_MIRROR")
    missing = {
        target: f"{mirror.rstrip('/')}/{target.name}" if mirror else url
        for url in OFFICIAL_FILES[name]
        if not (target := folder / url.rpartition("/")[2]).is_file()
    }
    for target, url in list(missing.items()):
        try:
            _download(url, target)
        except Exception as error:  # The downloader passes on whatever its HTTP clients raise.
            raise UpdnError(
                f"Could not download {url} ({brief(error)}). Get these files from {_PAGES[name]} and put them in "
                f"{folder}, or pass their folder as --data: {', '.join(path.name for path in missing)}."
            ) from error
        del missing[target]
    return folder


def _download(url: str, target: Path) -> None:
    from datasets import DownloadConfig, DownloadManager

    logger.info("Downloading %s", url)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The downloader would keep an error page as if it were the file, so its own cache is a throwaway one.
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary:
        config = DownloadConfig(cache_dir=temporary, token=False)
        path = Path(DownloadManager(download_config=config, record_checksums=False).download(url))
        if target.suffix == ".zip":
            whole = zipfile.is_zipfile(path)
        else:
            content = path.read_bytes().strip()
            whole = content[:1] + content[-1:] == b"[]"
        if not whole:
            raise ValueError("the host sent an error page or a part of the file")
        shutil.move(path, target)


def is_hub_name(name: str) -> bool:
    """Whether `name`, which is no local path, could be `owner/name` and is not plainly a mistyped file."""
    suffix = re.search(r"\.(jsonl?|csv|tsv|txt|xlsx|parquet|zip|gz|h5|hdf5|npz|pth|jpe?g|png)$", name, re.I)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name)) and not suffix and not Path(name).parent.is_dir()


def hub_files(name: str) -> list[tuple[SourceFile, str | None]]:
    """The files of a Hub data set, `owner/name` or `owner/name:config`, each with its split.

    A split has its usual name where that is clear (`val2014` is `validation`), and otherwise the Hub's.
    """
    if not is_hub_name(name):
        raise UpdnError(f"{name}: no such file or folder.")
    listed = {str(split): urls for split, urls in _data_files(name).items()}
    usual = {split: split_in(split) for split in listed}
    files: list[tuple[SourceFile, str | None]] = []
    for split, urls in listed.items():
        rivals = [other for other in listed if usual[other] == usual[split]]
        clear = len(rivals) == 1 or split == next((other for other in rivals if other in SPLIT_NAMES), None)
        known = usual[split] if len(listed) == 1 or (usual[split] and clear) else split
        for url in urls:  # Each names a commit, and so stands for the file's content.
            file = SourceFile.of(url.rpartition("/")[2], url, partial(_open, url, whole=True), url)
            files.append((replace(file, seeker=partial(_open, url, whole=False)), known))
    return files


def _data_files(name: str) -> Mapping[object, list[str]]:
    from datasets import get_dataset_config_names, load_dataset_builder

    repo, _, config = name.partition(":")
    try:
        return load_dataset_builder(repo, config or None).config.data_files
    except Exception as error:  # As above.
        if isinstance(error, ValueError) and "config" in str(error).lower():
            choices = get_dataset_config_names(repo)
            raise UpdnError(f"Name a config of {repo}, as in {repo}:{choices[0]}: {', '.join(choices)}.") from error
        raise UpdnError(f"{name} is not a file or folder, and the Hub did not give it ({brief(error)}).") from error


def _open(url: str, whole: bool) -> IO[bytes]:
    """A Hub file from the Hub's cache. If it is not there, it is downloaded, unless only parts of it are wanted."""
    import fsspec
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if found := re.fullmatch(r"hf://datasets/([^@]+)@([^/]+)/(.+)", url):
            repo, commit, name = found.groups()
            path = (hf_hub_download if whole else try_to_load_from_cache)(
                repo, name, repo_type="dataset", revision=commit
            )
            if isinstance(path, str):
                return Path(path).open("rb")
        return fsspec.open(url).open()
    except Exception as error:  # As above.
        raise UpdnError(f"Could not download {url} ({brief(error)}).") from error
