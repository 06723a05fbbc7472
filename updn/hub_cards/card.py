"""Write a model card from the record of its run."""

import re
import unicodedata
from importlib.resources import files

import xxhash
from huggingface_hub import EvalResult, ModelCardData
from huggingface_hub.utils import HFValidationError, validate_repo_id
from jinja2 import Environment, StrictUndefined

from updn.configuration.origin import describe_origin, is_extracted
from updn.errors import UpdnError
from updn.evaluation.verdict import verdict_sentence
from updn.metrics.results import ANSWER_TYPES, BASELINES, DataSource, Headline
from updn.modeling.pipeline import HUB_TASK
from updn.modeling.shipping import SNIPPET_SOURCE
from updn.runs.record import RunRecord
from updn.text import COCO_MARK, COCO_NOTE, markdown


def hub_name(text: str, distinct: bool = False) -> str:
    """`text` in ASCII. If that loses letters, or it has to be `distinct` from its like, a hash of it follows."""
    letters = unicodedata.normalize("NFKD", text)
    plain = letters.encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_]+", "-", plain).strip("-")
    lossy = any(letter.isalnum() and not letter.isascii() for letter in letters)
    mark = xxhash.xxh32_hexdigest(unicodedata.normalize("NFC", text).encode(errors="replace"))[:6]
    return f"{name}-{mark}".lstrip("-") if lossy or distinct or not name else name


def require_repo_id(name: str) -> None:
    if not name.isascii():
        raise UpdnError(f"The Hub takes only ASCII letters, digits, '-', '_' and '.' in a name, unlike {name!r}.")
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise UpdnError(str(error)) from None


def render_card(record: RunRecord) -> str:
    """The card's text. It claims no licence: that is for the model's owner to choose."""
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_escaped)
    template = environment.from_string(files("updn.hub_cards").joinpath("card.md.jinja").read_text("utf-8"))
    fence = "`" + max(["``", *re.findall("`+", record["command"])])  # Longer than any that the command holds.
    body = template.render(
        run=record,
        grounded=record["variant"] == "grounded" or record["options"].get("set", {}).get("grounded"),
        verdict=verdict_sentence(record["verdict"]) if record["verdict"] else "",
        controls=BASELINES,
        features=describe_origin(record["features"]),
        reads_photos=is_extracted(record["features"]),
        cells=_cells,
        any_match=[name for name, entry in record["splits"].items() if entry["rule"] == "any-match"],
        mark=COCO_MARK if record["coco_pretrained"] else "",
        coco_note=COCO_NOTE,
        source_line=_Verbatim(SNIPPET_SOURCE),
        command=_Verbatim(f"{fence}bash\n{record['command']}\n{fence}"),
    )
    return f"---\n{_metadata(record).to_yaml()}\n---\n\n{body}\n"


class _Verbatim(str):
    """Markdown of our own, or text for a code block. Everything else that the template shows is escaped."""


def _escaped(value: object) -> str:
    return value if isinstance(value, _Verbatim) else markdown(value)


def _cells(entry: Headline, mark: str = "") -> str:
    by_type = [
        f"{entry['by_answer_type'][kind]:.1f}" if kind in entry["by_answer_type"] else "–" for kind in ANSWER_TYPES
    ]
    return _Verbatim(" | ".join([f"{entry['accuracy']:.1f}{mark}", *by_type]))


def _data_id(source: DataSource) -> str:
    return source["name"].partition(":")[0] if source["hub"] else hub_name(source["name"])


def _metadata(record: RunRecord) -> ModelCardData:
    mark = " (pretrained on COCO validation questions)" if record["coco_pretrained"] else ""
    results = [
        EvalResult(
            task_type=HUB_TASK,
            dataset_type=_data_id(entry["data"]),
            dataset_name=_data_id(entry["data"]),
            dataset_split=split,
            metric_type="vqa_accuracy",
            metric_name=f"VQA accuracy{kind}{mark}",
            metric_value=round(value, 2),
        )
        for split, entry in record["splits"].items()
        for kind, value in [("", entry["accuracy"]), *((f", {k}", v) for k, v in entry["by_answer_type"].items())]
    ]
    base = record["base_model"]
    return ModelCardData(
        pipeline_tag=HUB_TASK,
        library_name="transformers",
        tags=["updn", hub_name(record["variant"])],
        datasets=[_data_id(record["data"])],
        base_model=base["name"] if base and base["hub"] else None,
        model_name=f"updn-{hub_name(record['variant'])}",
        eval_results=results or None,
    )
