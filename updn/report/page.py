"""One self-contained HTML page that compares finished runs, and its charts and tables as files for a paper."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from updn import compat
from updn.configuration.origin import describe_origin
from updn.data.inputs import DataInputs
from updn.data.photos import Photos
from updn.data.split import HOLDOUT
from updn.data.training_splits import TRAIN
from updn.errors import UpdnError
from updn.evaluation.comparison_tables import TERMS, lay_out, method_notes
from updn.evaluation.grouping import find_runs, gather_seeds, numbered
from updn.evaluation.leaderboard import Leaderboard, ModelResults
from updn.evaluation.stored_answers import answer_outside, outside_name, probe_run
from updn.evaluation.verdict import comparison_verdict
from updn.options import ReportOptions, takes
from updn.outputs import check_output, content_hash, read_json, replacing, write_json
from updn.pages import render_page
from updn.report.browser import sample_questions
from updn.report.charts import CHARTS, Chart
from updn.report.panels import Colours, model_colours, page_svg, paper_files
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.folder import RunFolder
from updn.sources import Source, each, is_file
from updn.text import COCO_MARK, COCO_NOTE, slug, without_folders

logger = logging.getLogger(__name__)

_SIGNS = b'<meta name="generator" content="updn report">', compat.REPORT_SIGN
_FIGURES_LIST = ".updn-figures.json"  # The hash of each file that a report wrote into the folder.
_FIGURES_VERSION = 1


class Section:
    """The part of the page about one data set. `share` is its part of the page's error browser."""

    def __init__(self, board: Leaderboard, unprobed: list[str], colours: Colours, photos: Photos | None, share: float):
        self.board = board
        self.verdict = comparison_verdict(board)
        self.tables = lay_out([board])
        self.charts: dict[str, Chart] = {}
        self.sample = None
        # Why a chart, the "browser" or some "probes" are missing.
        self.left_out = {"probes": " ".join(unprobed)} if unprobed else {}
        for name, draw in CHARTS.items():
            with self._optional(name):
                chart = draw(board, colours)
                if not chart.panels:
                    raise UpdnError(chart.why_empty)
                self.charts[name] = chart
        with self._optional("browser"):
            for run in {run.record["store"]: run for run in board.runs}.values():
                run.require_same_photos()
        if "browser" in self.left_out:
            self.verdict.append(("These figures are about earlier photos or features.", self.left_out["browser"]))
        elif photos:
            with self._optional("browser"):
                self.sample = sample_questions(board, photos, share)
        if "browser" in self.left_out:
            logger.warning("Leaving out the error browser: %s", self.left_out["browser"])

    @contextmanager
    def _optional(self, name: str) -> Iterator[None]:
        try:
            yield
        except (UpdnError, OSError) as error:
            self.left_out[name] = without_folders(str(error), [path for run in self.board.runs for path in run.paths])


@takes(ReportOptions)
def write_report(options: ReportOptions) -> Path:
    """Write the page, with any `note` under its title. A section whose inputs are gone is left out, and says why."""
    if Path(options.output).suffix.lower() not in (".html", ".htm"):
        raise UpdnError(f"The report is a web page, so --output must end in .html, unlike {options.output}.")
    files = filter(is_file, [*each(options.runs), options.images, options.data])
    output = check_output(options.output, overwrite=options.overwrite, inputs=files, signs=_SIGNS)
    photos = Photos(options.images) if options.images else None
    with tempfile.TemporaryDirectory() as scratch:
        boards = find_leaderboards(options, Path(scratch))
        colours = model_colours(model.marked for board, _ in boards for model in board.models)
        sections = [Section(board, unprobed, colours, photos, 1 / len(boards)) for board, unprobed in boards]
        page = render_page(
            "report.html",
            sections=sections, note=options.note, colours=colours, terms=TERMS, mark=COCO_MARK, coco_note=COCO_NOTE,
            svg=page_svg, describe_origin=describe_origin,
        )  # fmt: skip
        if options.figures:
            _write_figures(Path(options.figures).expanduser(), sections, options.overwrite)
    with replacing(output) as stream:
        stream.write(page.encode(errors="replace"))
    return output


def _write_figures(folder: Path, sections: Sequence[Section], overwrite: bool) -> None:
    """Each chart as `DATA-NAME.pdf` and `.svg`, and all tables as `tables.tex`."""
    files = {}
    for section in sections:
        for name, chart in section.charts.items():
            for suffix, content in paper_files(chart.panels).items():
                files[f"{slug(section.board.data)}-{name}.{suffix}"] = content
    boards = [section.board for section in sections]
    note = " ".join(method_notes(boards))
    files["tables.tex"] = "\n".join(table.as_latex("report", note) for table in lay_out(boards)).encode()
    listing = folder / _FIGURES_LIST
    written = read_json(listing, _FIGURES_VERSION)["files"] if listing.is_file() else {}
    hashes = {name: content_hash(content) for name, content in files.items()}
    for name in files:
        check_output(
            folder / name, overwrite=overwrite, signs=[written.get(name, ""), hashes[name]], option="--figures"
        )
    for name, content in files.items():
        with replacing(folder / name) as stream:
            stream.write(content)
    write_json(listing, {"format_version": _FIGURES_VERSION, "files": written | hashes})


def find_leaderboards(options: ReportOptions, scratch: Path) -> list[tuple[Leaderboard, list[str]]]:
    """One for each data set, with the reasons why some of its models could not be probed."""
    cache: SplitCache = {}
    data = str(options.data or "")
    images = str(options.images or "")
    outside = []
    found = []
    for source in each(options.runs):
        if _is_outside(source):
            outside.append(source)
        else:
            found += find_runs(source, cache, data=data, images=images)
    if not (found or data):
        raise UpdnError("Name at least one run, or with --data what the predictions answer.")
    first = next((model for model in found if model.first_run.trained), ModelResults("", []))
    like = first.first_run if first.runs else None
    for place, source in enumerate(outside):
        inputs = like.inputs if like else DataInputs(data, images=images)
        run = answer_outside(str(source), scratch / str(place), inputs, like, options.device, options.trust_remote_code)
        found.append(replace(first, name=outside_name(source), runs=[run]))

    groups = _by_data(found)
    names = numbered([group[0].data or group[0].record["data"]["name"] for group in groups])
    boards = []
    for name, group in zip(names, groups, strict=True):
        models = gather_seeds(group)
        base = next((model.base for model in models if model.base), None)
        reasons = {}
        for model in models:
            model.base = model.base or base
            for run in model.runs:
                try:
                    probe_run(run, options.device, options.trust_remote_code)
                except (UpdnError, OSError) as error:
                    if not run.probes:  # They may be made, and only not saved.
                        logger.info("Leaving out the probes of %s: %s", run.folder.path, error)
                        reasons[model.name] = f"{model.name}: {without_folders(str(error), run.paths)}"
        boards.append((Leaderboard(name, models), list(reasons.values())))
    return boards


def _is_outside(source: Source) -> bool:
    """Whether it is a file of predictions, a saved model that is no run, or a name on the Hub."""
    folder = RunFolder(source)
    path = folder.path
    if not path.exists():
        if path.is_absolute() or len(path.parts) != 2 or path.parent.exists():
            raise UpdnError(f"{source} holds no finished run: there is no such file or folder.")
        return True
    return path.is_file() or ((path / "config.json").is_file() and not (folder.finished or folder.private.exists()))


def _by_data(models: list[ModelResults]) -> list[list[ModelResults]]:
    groups: list[list[ModelResults]] = []
    for model in models:
        for group in groups:
            named_apart = model.data and group[0].data and model.data != group[0].data
            if not named_apart and _share_questions(model.first_run, group[0].first_run):
                group.append(model)
                break
        else:
            groups.append([model])
    return groups


def _share_questions(run: FinishedRun, other: FinishedRun) -> bool:
    """Whether two runs were scored on the same questions, in every split that both have but the holdout."""
    shared = (run.hashes.keys() & other.hashes.keys()) - {TRAIN}
    shared = shared - {HOLDOUT} or shared
    return bool(shared or not run.record["splits"]) and all(run.hashes[name] == other.hashes[name] for name in shared)
