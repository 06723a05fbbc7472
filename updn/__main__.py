"""`python -m updn`, and `accelerate launch -m updn COMMAND` for any command."""

import sys

from updn.cli import main

if __name__ == "__main__":
    sys.exit(main())
