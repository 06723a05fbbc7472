"""One self-contained HTML page that compares finished runs, and its charts and tables as files for a paper."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from updn import compat
from updn.configuration.origin import describe_origin
from updn.data.photos import Photos
from updn.errors import UpdnError
from updn.evaluation.comparison_tables import TERMS, lay_out, method_notes
from updn.evaluation.leaderboard import Leaderboard
from updn.evaluation.verdict import comparison_verdict
from updn.options import ReportOptions, each, takes
from updn.outputs import check_output, content_hash, read_json, replacing, write_json
from updn.pages import render_page
from updn.report.browser import sample_questions
from updn.report.charts import CHARTS, Chart
from updn.report.panels import Colours, model_colours, page_svg, paper_files
from updn.report.sources import find_leaderboards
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
        self._runs = [run for model in board.models.values() for run in model.runs]
        for name, draw in CHARTS.items():
            with self._optional(name):
                self.charts[name] = draw(board, colours)
        with self._optional("browser"):
            for run in {run.record["store"]: run for run in self._runs}.values():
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
            self.left_out[name] = without_folders(str(error), [path for run in self._runs for path in run.paths])


@takes(ReportOptions)
def write_report(options: ReportOptions) -> Path:
    """Write the page, with any `note` under its title. A section whose inputs are gone is left out, and says why."""
    if Path(options.output).suffix.lower() not in (".html", ".htm"):
        raise UpdnError(f"The report is a web page, so --output must end in .html, unlike {options.output}.")
    files = [
        one for one in (*each(options.runs), options.images, options.data) if one and Path(one).expanduser().is_file()
    ]
    output = check_output(options.output, overwrite=options.overwrite, inputs=files, signs=_SIGNS)
    photos = Photos(options.images) if options.images else None
    with tempfile.TemporaryDirectory() as scratch:
        boards = find_leaderboards(options, Path(scratch))
        colours = model_colours(model.marked for board, _ in boards for model in board.models.values())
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
    if folder.exists() and not folder.is_dir():
        raise UpdnError(f"{folder} is a file. Name a folder as --figures.")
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
