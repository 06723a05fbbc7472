"""`python -m updn`, and `accelerate launch -m updn COMMAND` for any command."""

import sys

from updn.cli import run

if __name__ == "__main__":
    sys.exit(run())
