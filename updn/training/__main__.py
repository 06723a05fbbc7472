"""`accelerate launch -m updn.training`: the same command as `updn train`."""

import sys

from updn.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
