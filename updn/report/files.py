"""The files that a report may replace, and its charts and tables for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from updn.errors import UpdnError
from updn.outputs import check_output, content_hash, read_json, replacing, write_json
from updn.report.charts import Panel, paper_files
from updn.studies.comparison import Board
from updn.studies.files import coco_notes, latex
from updn.studies.plans import DEFAULT_TABLES
from updn.studies.tables import lay_out
from updn.text import slug

_MARKS = b'<meta name="generator" content="updn report">', b"<title>Robustness of VQA models</title>"  # And 0.1.0's.
_WRITTEN = ".updn-figures.json"  # The hash of each file that a report wrote into the folder.
_WRITTEN_VERSION = 1


def check_page(output: str | Path, overwrite: bool, inputs: Iterable[object]) -> Path:
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise UpdnError(f"The report is a web page, so --output must end in .html, unlike {output}.")

    files = [one for one in inputs if isinstance(one, str | Path) and Path(one).expanduser().is_file()]
    return check_output(output, overwrite=overwrite, inputs=files, signs=_MARKS)


def write_figures(
    folder: Path, charts: Mapping[tuple[str, str], Sequence[Panel]], boards: Sequence[Board], overwrite: bool
) -> None:
    """Each chart, given by data set and name, as `DATA-NAME.pdf` and `.svg`, and all tables as `tables.tex`."""
    if folder.exists() and not folder.is_dir():
        raise UpdnError(f"{folder} is a file. Name a folder as --figures.")
    files = {
        f"{slug(data)}-{name}.{suffix}": content
        for (data, name), panels in charts.items()
        for suffix, content in paper_files(panels).items()
    }
    results = [result for board in boards for result in board.results.values()]
    files["tables.tex"] = latex(lay_out(boards, DEFAULT_TABLES), coco_notes(results), "report").encode()
    written = read_json(folder / _WRITTEN, _WRITTEN_VERSION)["files"] if (folder / _WRITTEN).is_file() else {}

    for name in files:
        check_output(
            folder / name,
            overwrite=overwrite,
            signs=[written.get(name, ""), content_hash(files[name])],
            option="--figures",
        )
    for name, content in files.items():
        with replacing(folder / name) as stream:
            stream.write(content)
    hashes = written | {name: content_hash(content) for name, content in files.items()}
    write_json(folder / _WRITTEN, {"format_version": _WRITTEN_VERSION, "files": hashes})
