"""Train a model, or resume its run: `python train.py --config quickstart`. The same as `stylegan train`."""

import sys

from stylegan.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
