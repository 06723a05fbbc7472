"""The subcommand that uploads."""

from typing import Any

import updn
from updn.cli.options import Add, Outcome


def push(**options: Any) -> Outcome:
    """upload a run, or a study's models, to the Hub"""
    verb = "Would upload" if options["dry_run"] else "Uploaded"
    pushed = updn.push_to_hub(**options)
    return "\n".join("\n  ".join([f"{verb} to {name}:", *files]) for name, files in pushed.items()), 0


def declare(add: Add) -> None:
    sub = add(push)
    sub.add_argument("run", metavar="RUN", help="a run, or a study's folder")
    sub.add_argument("repo_id", metavar="REPO_ID", help="for a study, the start of each model's name")
    sub.add_argument("--public", action="store_true", help="repositories are private without it")
    sub.add_argument(
        "--allow-rare-answers", action="store_true", help="publish answers that only one training image has"
    )
    sub.add_argument("--dry-run", action="store_true", help="list the files, and upload nothing")
