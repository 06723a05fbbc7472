"""One self-contained HTML page that compares finished runs."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from updn.configuration.origin import describe_origin
from updn.data.photos import Photos
from updn.errors import UpdnError
from updn.evaluation.messages import without_folders
from updn.outputs import replacing
from updn.pages import render_page
from updn.report import charts, figures
from updn.report.browser import Sample, sample
from updn.report.files import check_page, write_figures
from updn.report.sources import Source, find_boards
from updn.report.verdict import Finding, verdict
from updn.studies.comparison import Board
from updn.studies.plans import DEFAULT_TABLES
from updn.studies.tables import TERMS, Table, lay_out
from updn.text import COCO_MARK, COCO_NOTE

logger = logging.getLogger(__name__)

T = TypeVar("T")
_CHARTS = {
    draw.__name__: draw
    for draw in (
        figures.accuracy,
        figures.differences,
        figures.priors,
        figures.similarity,
        figures.lengths,
        figures.curves,
    )
}


@dataclass
class Section:
    """The part of the page about one data set."""

    board: Board
    verdict: list[Finding] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: dict[str, figures.Drawn] = field(default_factory=dict)
    sample: Sample | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # Why a chart, the "browser" or some "probes" are missing.

    def attempt(self, name: str, make: Callable[[], T]) -> T | None:
        try:
            return make()
        except (UpdnError, OSError) as error:
            runs = [run for one in self.board.contenders.values() for run in one.runs]
            self.left_out[name] = without_folders(str(error), [path for run in runs for path in run.paths])
            return None


def write_report(
    runs: Source | Sequence[Source],
    output: str | Path,
    images: str | Path | None = None,
    note: str = "",
    *,
    figures: str | Path | None = None,
    data: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    trust_remote_code: bool = False,
) -> Path:
    """Write the page. A section whose inputs are gone is left out, and says why.

    Args:
        runs: Runs, folders such as a study's that hold some, files of predictions, or models on the Hub.
            Seeds of one model are averaged.
        images: The photos. Only with them does the page hold any photo or question, in its error browser.
        note: A sentence to show under the title.
        figures: A folder for each chart as PDF and SVG, and the tables as LaTeX.
        data: Where the runs' data is now, or else what files of predictions are scored on.
        trust_remote_code: Run the code that comes with a model, to probe it.
    """
    given = [runs] if isinstance(runs, str | Path) else list(runs)
    output = check_page(output, overwrite, [*given, images, data])
    photos = Photos(images) if images else None
    with tempfile.TemporaryDirectory() as scratch:
        boards, unprobed = find_boards(given, Path(scratch), data, images, device, trust_remote_code)
        colours = charts.model_colours(board.marked(name) for board in boards for name in board.results)
        sections = [_section(board, colours, photos, 1 / len(boards)) for board in boards]
    for section in sections:
        if reasons := unprobed.get(section.board.data):
            section.left_out["probes"] = " ".join(reasons)
    page = render_page(
        "report.html",
        sections=sections, note=note, colours=colours, terms=TERMS, mark=COCO_MARK, coco_note=COCO_NOTE,
        svg=charts.page_svg, describe_origin=describe_origin,
    )  # fmt: skip
    if figures:
        drawn = {(one.board.data, name): chart.panels for one in sections for name, chart in one.charts.items()}
        write_figures(Path(figures).expanduser(), drawn, boards, overwrite)
    with replacing(output) as stream:
        stream.write(page.encode(errors="replace"))
    return output


def _section(board: Board, colours: charts.Colours, photos: Photos | None, share: float) -> Section:
    section = Section(board, verdict(board), lay_out([board], DEFAULT_TABLES))
    for name, draw in _CHARTS.items():
        if drawn := section.attempt(name, lambda: draw(board, colours)):  # noqa: B023 - Called at once.
            section.charts[name] = drawn
    for run in {run.store: run for one in board.contenders.values() for run in one.runs}.values():
        section.attempt("browser", run.require_same_photos)
    if changed := section.left_out.get("browser"):
        section.verdict.append(("These figures are about earlier photos or features.", changed))
        logger.warning("%s", changed)
    elif photos:
        section.sample = section.attempt("browser", lambda: sample(board, photos, share))
        if not section.sample:
            logger.warning("Leaving out the error browser: %s", section.left_out["browser"])
    return section
