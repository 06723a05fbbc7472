"""Training as users call it: runs and studies, each run with its card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from updn.hub_cards.card import render_card
from updn.options import StudyOptions
from updn.runs.record import RunRecord, Summary
from updn.training.arguments import make_settings
from updn.training.trainer import run_training


def train(config: str | Path | None = None, **options: object) -> RunRecord:
    """Train and score a model, and return what is written to its `results.json`.

    Args:
        config: A YAML file of options.
        options: The fields of `updn.training.Settings`, which are `updn train`'s options.
    """
    return run_training(make_settings(config, **options), render_card)


def run_study(
    study: str | Path | dict[str, Any],
    output: str | Path,
    data: Any = None,
    seeds: Sequence[int] | None = None,
    *,
    jobs: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    probes: bool | None = None,
    **options: Any,
) -> Summary:
    """Run a study and return its results. Finished runs are kept, and one that fails does not stop the rest.

    Args:
        study: A built-in study's name, a YAML file, or its content.
        data: Data sets, as a mapping from names or a list of `[NAME=]DATA`.
        jobs: How many runs to train at a time, each in a process of its own. By default, one for each GPU.
        dry_run: Only list the runs, under "planned".
        overwrite: Train outdated runs again, and replace any file that has the name of one of the study's.
        probes: Whether to probe each run, in place of what the study says.
        options: Options of `updn train`, which take precedence over the study's.
    """
    from updn.studies.study import Study

    overrides = {name: value for name, value in options.items() if value is not None}
    return Study(
        StudyOptions(study, output, data, seeds, jobs, dry_run, overwrite, probes), overrides, render_card
    ).run()
