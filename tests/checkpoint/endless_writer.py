"""`python -m tests.checkpoint.endless_writer FOLDER SIZE` saves step after step, and prints each that is saved."""

import itertools
import sys

import numpy as np

from stylegan.checkpoint import Checkpointer

if __name__ == "__main__":
    with Checkpointer(sys.argv[1], keep=1) as checkpointer:
        restored = checkpointer.restore()
        for step in itertools.count(restored.step + 1 if restored else 1):
            checkpointer.save(step, {"weights": np.full(int(sys.argv[2]), step)}, required=True)
            print(step, flush=True)
