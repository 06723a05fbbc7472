"""`accelerate launch -m updn.training`: the same command as `updn train`."""

import sys

from updn.cli import run

if __name__ == "__main__":
    sys.exit(run("train"))
