"""Write a model card from the record of its run."""

import re
from importlib.resources import files

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, StrictUndefined

from updn.configuration.origin import describe_origin, is_extracted
from updn.configuration.variants import get_variant
from updn.hub_cards.names import hub_name
from updn.metrics.results import ANSWER_TYPES, CONTROLS, DataSource, Headline
from updn.modeling.hub import SNIPPET_SOURCE
from updn.modeling.pipeline import HUB_TASK
from updn.runs.record import RunRecord
from updn.runs.verdict import verdict_sentence
from updn.text import COCO_MARK, COCO_NOTE, markdown


def render_card(record: RunRecord) -> str:
    """The card's text. It claims no licence: that is for the model's owner to choose."""
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_escaped)
    template = environment.from_string(files("updn.hub_cards").joinpath("card.md.jinja").read_text("utf-8"))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", record["command"])), default=0))
    body = template.render(
        run=record,
        description=record.get("description") or get_variant(record["variant"]).description,
        grounded=record["variant"] == "grounded" or record["options"].get("set", {}).get("grounded"),
        plugins=record.get("plugins") or {},
        verdict=verdict_sentence(verdict) if (verdict := record.get("verdict")) else "",
        calibrated=record.get("calibrated", False),
        controls=CONTROLS,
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
