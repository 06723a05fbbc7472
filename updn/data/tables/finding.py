"""Find a data set's files, here, on the Hub or at their official address, and work out which hold which split."""

import logging
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from updn.cache import cache_folder
from updn.data.columns import SPLIT_NAMES, TRAINVAL, Fields, split_in, tokens_of
from updn.data.files import SourceFile, list_files
from updn.data.tables.readers import TABLE_SUFFIXES, is_table
from updn.errors import UpdnError, brief
from updn.outputs import staging

logger = logging.getLogger(__name__)

UNFINISHED = ".updn-unfinished"  # Lies in a folder while `updn split` moves its files in.

_NOT_QUESTIONS = re.compile(
    r"complementary_pairs|multiplechoice|^dataset_(info|dict)|^split\.json$|-predictions\.|_bal_tail_", re.I
)
_SHARDS = re.compile(r"-\d+-of-\d+.*|[-_]?\d+$|^no(?=minival)")  # What tells one part of a split from another.
_QUESTIONS = {"questions", "ques"}
_ANNOTATIONS = {"annotations", "ans"}
# Files that are a slice of another: their name, and the other's.
_SLICE_FILES = [(r"(ood_\w+)_(?P<name>head|tail)", r"\1_all"), (r"OOD-Test-(?P<name>.+)-Ques", "IID-Test-Ques")]


class Part(NamedTuple):
    """A file of questions, with its annotations if they are in a second file."""

    file: SourceFile
    split: str | None
    annotations: SourceFile | None = None
    slices: Mapping[str, SourceFile] = {}  # Files that list some of its questions, by the slice's name.

    @property
    def files(self) -> list[SourceFile]:
        return [self.file, *filter(None, [self.annotations]), *self.slices.values()]


class Found(NamedTuple):
    parts: list[Part]
    passed_over: str = ""  # Tables that are not read, since their names give no split.
    single: bool = False  # Whether the user named the file itself.
    remote: bool = False


def is_public(data: str | Path) -> bool:
    """Whether `data` names one of the public data sets, and not a file or folder that is called the same."""
    return str(data) in _OFFICIAL_FILES and not Path(data).exists()


def find_parts(data: str | Path, fields: Fields) -> Found:
    path = _official_folder(str(data)) if is_public(data) else Path(data).expanduser()
    if not path.exists():
        parts = _pair_up([file for file in hub_files(str(data)) if file.suffix in TABLE_SUFFIXES])
        if not parts:
            raise UpdnError(f"{data} has no question files ({', '.join(TABLE_SUFFIXES)}).")
        return Found(_without_trainval(parts), remote=True)
    if (path / UNFINISHED).exists():
        raise UpdnError(f"`updn split` was interrupted while writing {path}. Run it again.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        files = [file for file in list_files(path) if not _NOT_QUESTIONS.search(file.path.name)]
        return _choose(_with_slices(_pair_up([file for file in files if is_table(file, fields)])), path)
    (file,) = list_files(path)
    beside = [other for other in sorted(path.parent.iterdir()) if other.name.lower().endswith((".json", ".json.gz"))]
    siblings = [list_files(other)[0] for other in beside if other != path and other.is_file()]
    parts = _pair_up([file, *siblings])
    part = next(part for part in _with_slices(parts) + parts if file in (part.file, part.annotations))
    return Found(_without_trainval([part]), single=True)


def _split_of(file: SourceFile) -> str | None:
    """The split that the file's name gives or, failing that, its nearest folder's or its zip's."""
    return next(filter(None, map(split_in, (file.path.stem, *reversed(file.full_path.parent.parts)))), None)


def _pair_up(files: list[SourceFile]) -> list[Part]:
    """Put each official questions file with the annotations file of the same name."""

    def key(file: SourceFile, role: set[str]) -> tuple[str, ...] | None:
        tokens = tokens_of(file.path.stem.lower())
        rest = tuple(token for token in tokens if token not in {*role, "openended"})
        return (*rest, str(_split_of(file))) if role.intersection(tokens) and file.suffix == ".json" else None

    asked = {key(file, _QUESTIONS) for file in files} - {None}
    answered = {key(file, _ANNOTATIONS): file for file in files if key(file, _ANNOTATIONS) in asked}
    return [
        Part(file, file.split or _split_of(file), answered.get(key(file, _QUESTIONS)))
        for file in files
        if key(file, _ANNOTATIONS) not in asked
    ]


def _with_slices(parts: list[Part]) -> list[Part]:
    slices: dict[str, dict[str, SourceFile]] = {part.file.path.stem: {} for part in parts}
    wholes = []
    for part in parts:
        for pattern, whole in _SLICE_FILES:
            found = re.fullmatch(pattern, part.file.path.stem)
            if found and found.expand(whole) in slices:
                slices[found.expand(whole)][found["name"]] = part.file
                break
        else:
            wholes.append(part)
    return [part._replace(slices=slices[part.file.path.stem]) for part in wholes]


def _without_trainval(parts: list[Part]) -> list[Part]:
    """Train on `trainval` only where no other split is a part of it."""
    both = [part for part in parts if part.split == TRAINVAL]
    splits = {part.split for part in parts}
    if both and "train" in splits:
        logger.info("Passing over %s: there is a train split.", both[0].file.label)
        return [part for part in parts if part not in both]
    if both and "validation" in splits:
        raise UpdnError(f"{both[0].file.label} may hold the validation split that lies beside it. Pass one file.")
    return [part._replace(split="train") if part in both else part for part in parts]


def _choose(parts: list[Part], folder: Path) -> Found:
    if not parts:
        raise UpdnError(f"{folder}: no question files ({', '.join(TABLE_SUFFIXES)}) here.")
    named = [part for part in parts if part.split]
    unnamed = [part.file.label for part in parts if named and not part.split]
    for label in unnamed:
        logger.info("Passing over %s: its name gives no split.", label)
    kept: list[Part] = []
    for part in sorted(_without_trainval(named or parts), key=lambda part: part.file.suffix in (".xlsx", ".txt")):
        others = [other for other in kept if other.split == part.split]
        path = part.file.path
        # An archive often lies beside its own unpacked files, and a workbook beside its export.
        if any(other.file.path.name == path.name and other.file.read() == part.file.read() for other in others):
            continue
        if path.suffix in (".xlsx", ".txt") and others and others[0].file.path.with_suffix("") == path.with_suffix(""):
            logger.info("Reading %s, and not %s.", others[0].file.label, part.file.label)
            continue
        if others and _series(others[0]) != _series(part):
            what = f"the {part.split} split" if part.split else "the data set"
            raise UpdnError(
                f"Both {others[0].file.label} and {part.file.label} could be {what}. "
                "Pass one file, or give each data set its own folder, with train or test in the files' names."
            )
        kept.append(part)
    return Found(kept, ", ".join(unnamed[:3]))


def _series(part: Part) -> tuple[object, ...]:
    """Equal for the shards of one split, and for LXMERT's minival and nominival."""
    path = part.file.full_path
    sharded = path.suffix == ".parquet" or re.search("-of-|minival", path.stem)
    return path.parent, _SHARDS.sub("", path.stem) if sharded else path.stem, path.suffix


# Downloads

_OFFICIAL_FILES = {
    "vqav2": [f"v2_{kind}_{split}_mscoco.zip" for split in ("Train", "Val") for kind in ("Questions", "Annotations")],
    "vqa-cp-v2": [
        f"vqacp_v2_{split}_{kind}.json" for split in ("train", "test") for kind in ("questions", "annotations")
    ],
}
_HOSTS = {
    "vqav2": "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa",
    "vqa-cp-v2": "https://computing.ece.vt.edu/~aish/vqacp",
}
_PAGES = {"vqav2": "https://visualqa.org/download.html", "vqa-cp-v2": "https://www.iro.umontreal.ca/~agrawal/vqa-cp/"}


def _official_folder(name: str) -> Path:
    """The cache folder of an official data set, filled on first use. `UPDN_MIRROR` names another host."""
    folder = cache_folder() / "data" / name
    host = os.environ.get("UPDN_MIRROR") or _HOSTS[name]
    missing = [file for file in _OFFICIAL_FILES[name] if not (folder / file).is_file()]
    for done, file in enumerate(missing):
        url = f"{host.rstrip('/')}/{file}"
        try:
            _download(url, folder / file)
        except Exception as error:  # The downloader passes on whatever its HTTP clients raise.
            raise UpdnError(
                f"Could not download {url} ({brief(error)}). Get these files from {_PAGES[name]} and put them in "
                f"{folder}, or pass their folder as --data: {', '.join(missing[done:])}."
            ) from error
    return folder


def _download(url: str, target: Path) -> None:
    from datasets import DownloadConfig, DownloadManager

    logger.info("Downloading %s", url)
    # The downloader would keep an error page as if it were the file, so its own cache is a throwaway one.
    with staging(target.parent) as temporary:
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


def hub_files(name: str) -> list[SourceFile]:
    """The files of a Hub data set, `owner/name` or `owner/name:config`, each with its split.

    A split has its usual name where that is clear (`val2014` is `validation`), and otherwise the Hub's.
    """
    # A name that is plainly a mistyped file's is not looked for.
    is_file = re.search(r"\.(jsonl?|csv|tsv|txt|xlsx|parquet|zip|gz|h5|hdf5|npz|pth|jpe?g|png)$", name, re.I)
    if is_file or Path(name).parent.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name):
        raise UpdnError(f"{name}: no such file or folder.")
    listed = {str(split): urls for split, urls in _data_files(name).items()}
    files = []
    for split, urls in listed.items():
        usual = split_in(split)
        rivals = [other for other in listed if split_in(other) == usual]
        clear = len(rivals) == 1 or split == next((other for other in rivals if other in SPLIT_NAMES), None)
        known = usual if len(listed) == 1 or (usual and clear) else split
        for url in urls:  # Each names a commit, and so stands for the file's content.
            opener = partial(_open, url, whole=True)
            seeker = partial(_open, url, whole=False)
            files.append(SourceFile(url.rpartition("/")[2], url, opener, url, seeker=seeker, split=known))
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
        found = re.fullmatch(r"hf://datasets/([^@]+)@([^/]+)/(.+)", url)
        if found:
            repo, commit, name = found.groups()
            fetch = hf_hub_download if whole else try_to_load_from_cache
            path = fetch(repo, name, repo_type="dataset", revision=commit)
            if isinstance(path, str):
                return Path(path).open("rb")
        return fsspec.open(url).open()
    except Exception as error:  # As above.
        raise UpdnError(f"Could not download {url} ({brief(error)}).") from error
