"""One self-contained HTML page that compares finished runs."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from updn.configuration.origin import describe_origin
from updn.data.questions.question_types import NO_TYPE
from updn.data.questions.splits import HOLDOUT
from updn.errors import UpdnError
from updn.metrics.priors import answer_priors, answer_shares
from updn.outputs import read_json, replacing
from updn.pages import render_page
from updn.robustness.finished_run import FinishedRun
from updn.robustness.report import charts
from updn.robustness.report.flips import flip_examples
from updn.robustness.studies.comparison import compare
from updn.robustness.studies.files import METHOD
from updn.robustness.studies.plans import DEFAULT_TABLES
from updn.robustness.studies.tables import lay_out
from updn.text import COCO_MARK, COCO_NOTE

logger = logging.getLogger(__name__)

_MOST_TYPES, _MOST_FLIPS = 8, 6


def write_report(
    runs: str | Path | Sequence[str | Path], output: str | Path, images: str | Path | None = None, note: str = ""
) -> Path:
    """Write the page, leaving out any section whose inputs are gone.

    Args:
        runs: Runs, or folders such as a study's that hold some. Seeds of one model are averaged.
        images: The photos, for examples of flipped answers.
        note: A sentence to show under the title.
    """
    output = Path(output).expanduser()
    if output.suffix.lower() not in (".html", ".htm"):
        raise UpdnError(f"The report is a web page, so --output must end in .html, unlike {output}.")
    if images and not Path(images).expanduser().exists():
        raise UpdnError(f"{images}: no such file or folder.")
    sections = [_Section(data, models, images).render() for data, models in _grouped(_find(runs)).items()]
    page = render_page("report.html", sections=sections, note=note, method=METHOD, mark=COCO_MARK, coco_note=COCO_NOTE)
    with replacing(output) as stream:
        stream.write(page.encode())
    return output


def _find(paths: str | Path | Sequence[str | Path]) -> list[FinishedRun]:
    found: dict[Path, FinishedRun] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        root = path.expanduser()
        marks = sorted(root.rglob("results.json"), key=lambda mark: mark.stat().st_mtime)
        folders = [mark.parent for mark in marks if mark.parent == root or (mark.parent / "config.json").is_file()]
        if not folders:
            raise UpdnError(f"{path} holds no finished run.")
        found |= {folder.resolve(): FinishedRun(folder) for folder in folders}
    return list(found.values())


def _grouped(runs: list[FinishedRun]) -> dict[str, dict[str, list[FinishedRun]]]:
    """Runs by data set and model. They are one model only if the seed is all that sets them apart."""
    groups: dict[str, dict[str, list[FinishedRun]]] = {}
    for run in runs:
        record = run.record
        data = json.dumps({name: entry["data"]["hash"] for name, entry in record["splits"].items()})
        options = {name: value for name, value in record["options"].items() if name not in ("seed", "data")}
        model = json.dumps([options, record["features"], record["data"]["hash"]], sort_keys=True)
        seeds = groups.setdefault(data, {}).setdefault(model, [])
        if all(other.record["seed"] != record["seed"] for other in seeds):
            seeds.append(run)

    def named(items: list[Any], name: Callable[[Any], str]) -> dict[str, Any]:
        names = list(map(name, items))
        repeats = [names[: place + 1].count(one) for place, one in enumerate(names)]
        return {f"{one} ({n})" if n > 1 else one: item for one, n, item in zip(names, repeats, items, strict=True)}

    def model_name(seeds: list[FinishedRun]) -> str:
        record = seeds[0].record
        return record["variant"] + (f"+{record['objective']}" if record["objective"] != "bce" else "")

    by_model = [named(list(models.values()), model_name) for models in groups.values()]
    return named(by_model, lambda models: next(iter(models.values()))[0].record["data"]["name"])


def _optional(what: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except (UpdnError, OSError) as error:
        logger.info("Leaving out %s: %s", what, error)
        return None


class _Section:
    """The part of the page about one data set."""

    def __init__(self, data: str, models: dict[str, list[FinishedRun]], images: str | Path | None):
        self.data, self.images = data, images
        self.models = {name + COCO_MARK * runs[0].record["coco_pretrained"]: runs for name, runs in models.items()}
        self.probes = {
            run: _optional(f"the probes of {run.folder.path}", run.probes) or {}
            for runs in models.values()
            for run in runs
        }
        self.results = compare(
            {
                (data, name): {str(run.folder.path): (run.record, self.probes[run]) for run in runs}
                for name, runs in models.items()
            },
            {},
        )
        self.first = next(iter(models.values()))[0]
        self.splits = self.first.record["splits"]
        self.shifted = next((name for name in ("test", *self.splits) if name in self.splits and name != HOLDOUT), None)

    def render(self) -> dict[str, Any]:
        makers = {"accuracy": self.accuracy, "priors": self.priors, "similarity": self.similarity}
        makers |= {"lengths": self.lengths, "curves": self.curves}
        with charts.style():
            figures = {name: _optional(f"the {name} figure", make) for name, make in makers.items()}
            drawn = {name: figure and charts.svg_uri(figure) for name, figure in figures.items()}
        return {
            "data": self.data,
            "record": self.first.record,
            "shifted": self.shifted,
            "tables": lay_out(self.results, DEFAULT_TABLES),
            "marked": any(result["coco_pretrained"] for result in self.results),
            "figures": drawn,
            "flips": _optional("the examples", lambda: list(self.flips())),
            "models": [
                (name, runs[0].record, describe_origin(runs[0].record["features"]))
                for name, runs in self.models.items()
            ],
        }

    def accuracy(self) -> Any:
        shown = {
            "holdout (training priors)": (HOLDOUT, None),
            f"{self.shifted}": (self.shifted, None),
            f"{self.shifted}, other answers": (self.shifted, "other"),
        }
        panels, controls = {}, {}
        for title, (split, kind) in shown.items():
            if split not in self.splits or (kind and kind not in self.splits[split]["by_answer_type"]):
                continue

            def pick(entry: dict[str, Any], kind: str | None = kind) -> Any:
                return entry["by_answer_type"][kind] if kind else entry["accuracy"]

            points = {}
            for name, runs in self.models.items():
                value = np.mean([pick(run.record["splits"][split]) for run in runs])
                bounds = [pick(self.probes[run]["splits"][split]["intervals"]) for run in runs if self.probes[run]]
                points[name] = (value, *(np.mean(bounds, 0) if bounds else (value, value)))
            panels[title] = points
            controls[title] = {name: pick(scores) for name, scores in self.splits[split]["controls"].items()}
        return charts.accuracy_chart(panels, controls) if panels else None

    def priors(self) -> Any:
        if self.shifted is None:
            return None
        table = self.first.splits[self.shifted]
        types = table["question_type"].to_pylist()
        bars = {"training": read_json(self.first.folder.priors), f"{self.shifted} (truth)": answer_priors(table)}
        for name, runs in self.models.items():
            answers = [answer for run in runs for answer in run.answers(self.shifted, table)]
            bars[name] = answer_shares(types * len(runs), answers)
        kinds = [kind for kind, _ in Counter(types).most_common() if kind in bars["training"] and kind != NO_TYPE]
        return charts.priors_chart(kinds[:_MOST_TYPES], bars) if kinds else None

    def similarity(self) -> Any:
        sources: dict[str, Callable[[dict[str, Any]], Any]] = {
            "a question and its keywords": lambda probes: (
                probes["splits"].get(self.shifted or HOLDOUT, {}).get("keyword_similarity")
            ),
            "a question and its rephrasings": lambda probes: probes.get("rephrasings", {}).get("similarity"),
        }
        panels: dict[str, dict[str, np.ndarray]] = {}
        for title, source in sources.items():
            for name, runs in self.models.items():
                if found := [
                    one["histogram"] for run in runs if self.probes[run] and (one := source(self.probes[run]))
                ]:
                    panels.setdefault(title, {})[name] = np.sum(found, 0)
        return charts.similarity_chart(panels) if panels else None

    def lengths(self) -> Any:
        found = self.probes[self.first].get("rephrasings")
        return found and charts.lengths_chart(
            {"originals": found["ori"]["lengths"], "rephrasings": found["rep"]["lengths"]}
        )

    def curves(self) -> Any:
        return charts.curves_chart(
            {name: [read_json(run.folder.curve) for run in runs] for name, runs in self.models.items()}
        )

    def flips(self) -> Iterator[dict[str, Any]]:
        shown = list(self.models.items())[:_MOST_FLIPS]
        for name, (run, *_) in shown:
            if images := self.images or run.options["images"]:
                yield from ({"model": name} | one for one in flip_examples(run, images, _MOST_FLIPS // len(shown)))
