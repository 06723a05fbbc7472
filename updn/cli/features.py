"""The subcommand that makes a feature store."""

from typing import Any

import updn
from updn.cli.options import Add, Outcome


def features(**options: Any) -> Outcome:
    """make a feature store from photos or from feature files"""
    updn.build_features(**options)
    return "", 0


def declare(add: Add) -> None:
    sub = add(features, "column", "device", "skip-bad", "overwrite")
    sub.add_argument("sources", nargs="+", metavar="SOURCE", help="photos, feature files, folders or zips")
    sub.add_argument("--output", metavar="STORE", required=True)
    sub.add_argument("--extractor", metavar="MODEL", help="the vision model for photos (default: SigLIP 2)")
    sub.add_argument("--name", help="what to call imported features (default: bottom-up, if 2048-d)")
