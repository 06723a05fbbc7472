"""What a user can choose in each command. One dataclass serves Python, the command line and the help of both.

Nothing heavy is imported, so that `--help` is instant. The options of `train` are in `updn.training.arguments`.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from numbers import Integral
from typing import Any, ParamSpec, TypeVar

from updn.errors import UpdnError, require_known
from updn.metrics.rules import RULES
from updn.sources import Columns, Source

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "bf16", "fp16", "fp32")
MIN_CONFIDENCE = 0.5  # By default, abstain from an answer that is more likely wrong than right.

DATA = "a file, a folder, a Hub data set, vqav2 or vqa-cp-v2"
_SPLIT = "the split to score (default: the first with answers, test splits first)"
_COLUMNS = "the column that holds a field; repeatable"
_OVERWRITE = "replace an earlier output"
_ANSWERS = "choose among these answers alone"

_COUNT = "a whole number of at least 1", lambda value: value >= 1 and isinstance(value, Integral)
_RANGES: dict[str, Any] = {  # What a value must be, and the test of it.
    **dict.fromkeys(["limit", "top_k", "epochs", "batch_size", "jobs"], _COUNT),
    **dict.fromkeys(["examples", "workers"], ("at least 0", lambda value: value >= 0)),
    "learning_rate": ("above 0", lambda value: value > 0),
    "min_confidence": ("from 0 to 1", lambda value: 0 <= value <= 1),
    "holdout": ("at least 0 and below 1", lambda value: 0 <= value < 1),
    "test_share": ("between 0 and 1", lambda value: 0 < value < 1),
    "seed": ("from 0 to 4294967295", lambda value: 0 <= value < 2**32),
}

Arguments = ParamSpec("Arguments")
Chosen = TypeVar("Chosen")
Result = TypeVar("Result")


def option(help: str, metavar: str | None = None, default: Any = None, **details: Any) -> Any:
    """A field that is also a command's option. `details` are argparse's, or a `flag` other than the field's name."""
    metadata = {"help": help, "metavar": metavar, **details}
    if isinstance(default, list | dict):
        return field(default_factory=type(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def argument(help: str, metavar: str, **details: Any) -> Any:
    """A field that the command takes by position."""
    return option(help, metavar, MISSING, positional=True, **details)


def switch(help: str) -> Any:
    return option(help, default=False, action="store_true")


def takes(
    options: Callable[Arguments, Chosen],
) -> Callable[[Callable[[Chosen], Result]], Callable[Arguments, Result]]:
    """Make a function of one dataclass a public function of that dataclass's fields."""

    def decorate(function: Callable[[Chosen], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def public(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return function(options(*args, **kwargs))

        described = [f"    {one.name}: {one.metadata['help']}" for one in fields(options) if one.metadata]  # type: ignore[arg-type]
        public.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *described])
        returned = inspect.signature(function).return_annotation
        vars(public)["__signature__"] = inspect.signature(options).replace(return_annotation=returned)
        return public

    return decorate


@dataclass
class Options:
    """Bad values are refused before any work. Options of the same name follow the same rule in every command."""

    def __post_init__(self) -> None:
        for one in fields(self):
            value = getattr(self, one.name)
            if value is not None and "choices" in one.metadata:
                require_known(one.name, one.metadata["choices"], value)
            if value is not one.default and one.name in _RANGES:
                allowed, holds = _RANGES[one.name]
                if isinstance(value, str | bool | None) or not holds(value):
                    raise UpdnError(f"--{one.name.replace('_', '-')} must be {allowed}, not {value!r}.")
        if getattr(self, "features", None) and getattr(self, "images", None):
            raise UpdnError("Pass --features or --images, not both.")


@dataclass(kw_only=True)
class ReadingOptions(Options):
    columns: Columns | None = option(_COLUMNS, "FIELD=NAME", flag="--column")
    skip_bad: bool = switch("leave out and list what can't be read")


@dataclass(kw_only=True)
class ScoringOptions(ReadingOptions):
    slices: Any = option(
        "also score the questions in a file of ids or of data; or COLUMN, for each of its values; repeatable",
        "NAME=FILE",
        (),
        flag="--slice",
        action="append",
    )
    rule: str | None = option(f"{', '.join(RULES)} (default: the data set's own)", "NAME")


@dataclass(kw_only=True)
class DeviceOptions(Options):
    device: str = option("auto is a GPU if there is one", default="auto", choices=DEVICES)


@dataclass
class ModelOptions(DeviceOptions):
    model: Source = argument("a run's folder, or anyone's VQA model by Hub name or folder", "MODEL")
    _: KW_ONLY
    min_confidence: float = option("abstain below this", "C", MIN_CONFIDENCE)
    trust_remote_code: bool = switch("run the code that comes with the model")


@dataclass(kw_only=True)
class TableOptions(ModelOptions):
    limit: int | None = option("take only the first N questions", "N")
    precision: str | None = option("default: fp32 for a run trained so, and else the fastest", choices=PRECISIONS)
    overwrite: bool = switch(_OVERWRITE)


@dataclass
class AskOptions(ModelOptions):
    photo: Any = argument("the photo", "PHOTO")
    questions: str | Sequence[str] = argument("each in quotes", "QUESTION", nargs="+")
    top_k: int = option("answers to give", "N", 5)
    plot: Source | None = option("draw the attention over the photo", "FILE")
    _: KW_ONLY
    answers: str | Sequence[str] | None = option(_ANSWERS, "A,B,...")
    overwrite: bool = switch(_OVERWRITE)


@dataclass
class PredictOptions(TableOptions):
    data: Any = option("a table with a column of images and one of questions", "TABLE", MISSING)
    images: Source | None = option("the photos (default: those that come with the data)", "DIR")
    output: Source | None = option(".csv, .tsv, .json, .jsonl or .parquet", "FILE", required=True)
    _: KW_ONLY
    features: Source | None = option("a feature store, in place of --images", "STORE")
    split: str | None = option("the split of a folder or a Hub data set", "NAME")
    columns: Columns | None = option(_COLUMNS, "FIELD=NAME", flag="--column")
    answers: str | Sequence[str] | None = option(_ANSWERS, "A,B,...")
    top_k: int = option("answers to give", "N", 1)


@dataclass
class EvaluateOptions(TableOptions, ScoringOptions):
    data: Source = option(DATA, "DATA", MISSING)
    features: Source | None = option("a feature store, in place of --images", "STORE")
    split: str | None = option(f"{_SPLIT}; holdout is the run's own", "NAME")
    _: KW_ONLY
    images: Source | None = option("the photos (default: those that come with the data)", "DIR")
    probes: bool = switch("add intervals and the robustness probes")
    predictions: Source | None = option("write the answers; .json is the official server's format", "FILE")


@dataclass
class AppOptions(ModelOptions):
    port: int | None = option("default: the first free one from 7860", "N")
    block: bool = True


@dataclass
class ScoreOptions(ScoringOptions):
    predictions: Any = argument("a table of question_id and answer, in any format", "PREDICTIONS")
    data: Source = option(DATA, "DATA", MISSING)
    split: str | None = option(_SPLIT, "NAME")
    _: KW_ONLY
    originals: Any = option("predictions for ori, to compare with those for rep", "FILE")


@dataclass
class CompareOptions(ScoringOptions):
    models: Sequence[Source] = argument("runs, folders of runs, or files of predictions", "MODEL", nargs="+")
    data: Source | None = option(f"{DATA} (default: the first run's)", "DATA")
    split: str | None = option(f"{_SPLIT}; holdout is the runs' own", "NAME")
    _: KW_ONLY
    examples: int = option("questions to show where only one model is right", "N", 5)


@dataclass
class StudyOptions(Options):
    study: Any = argument("a YAML file, or question-encoders, table1 to table8, rephrasings or methods", "STUDY")
    output: Source = option("the study's folder", "DIR", MISSING)
    data: Any = option(DATA, "[NAME=]DATA", nargs="+", action="extend")
    seeds: Sequence[int] | None = option("in place of the study's seeds", "N", nargs="+", type=int)
    jobs: int | None = option("runs at a time (default: one for each GPU, or else 1)", "N")
    dry_run: bool = switch("list the runs, and train none")
    overwrite: bool = switch("replace outdated runs, and files that bear the study's name")
    probes: bool | None = option("only train and score", flag="--no-probes", action="store_false")


@dataclass
class ReportOptions(DeviceOptions):
    runs: Any = argument("runs, a study's folder, files of predictions or Hub models", "RUN", nargs="+")
    output: Source = option("the page", "FILE.html", MISSING)
    images: Source | None = option("the photos; adds the error browser, with photos and questions", "DIR")
    note: str = ""
    _: KW_ONLY
    figures: Source | None = option("also write each chart as PDF and SVG, and the tables as LaTeX", "DIR")
    data: Source | None = option("where the runs' data is now, or what files of predictions answer", "DATA")
    overwrite: bool = switch(_OVERWRITE)
    trust_remote_code: bool = switch("run the code that comes with a model, to probe it")


@dataclass
class FeaturesOptions(ReadingOptions, DeviceOptions):
    sources: Any = argument("photos, feature files, folders, zips or data sets with images", "SOURCE", nargs="+")
    output: Source = option("the store's folder", "STORE", MISSING)
    extractor: str | None = option("the vision model for photos (default: SigLIP 2)", "MODEL")
    _: KW_ONLY
    name: str | None = option("what to call imported features (default: bottom-up, if 2048-d)", "NAME")
    overwrite: bool = switch("replace an earlier store, and extract only the photos that it lacks")


@dataclass
class SplitOptions(ReadingOptions):
    data: Source = argument(DATA, "DATA")
    output: Source = option("the folder for the new splits", "DIR", MISSING)
    _: KW_ONLY
    test_share: float = option("the share of the questions that go to the test", "SHARE", 1 / 3)
    seed: int = option("seed of the order in which groups are moved", "N", 0)
    overwrite: bool = switch(_OVERWRITE)


@dataclass
class PushOptions(Options):
    run: Source = argument("a run, or a study's folder", "RUN")
    repo_id: str = argument("the repository or, for a study, the start of each model's name", "REPO_ID")
    _: KW_ONLY
    public: bool = switch("repositories are private without it")
    allow_rare_answers: bool = switch("publish answers that only one training image has")
    dry_run: bool = switch("list the files, and upload nothing")
    token: str | None = None


@dataclass
class DemoOptions(Options):
    output: Source = option("the demo's folder", "DIR", "updn-demo")
