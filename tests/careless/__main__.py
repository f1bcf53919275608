"""A careless user plays random sequences against the trainer, and a simple model says what must hold after each move.

    python -m tests.careless --sequences 1000

The user moves, copies and deletes run folders, unmounts the drive, swaps the data, drops and changes flags, repeats
commands and starts two at once, among signals and kills. Everything runs in this process with the fake step. A kill
makes every later write fail, in all threads, from a random write on. Each state carries a `Tag` in its weights, so
that the model can tell where it came from without trusting the run's own records.
"""

import argparse
import collections
import gc
import logging
import os
import tempfile
import time
import traceback
from unittest import mock

import jax

from stylegan import runtime
from tests.careless.user import play


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sequences", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first sequence")
    options, counts, failures = parser.parse_args(), collections.Counter(), 0
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    logging.disable(logging.ERROR)
    gc.freeze()
    gc.set_threshold(50_000)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, STYLEGAN_CACHE=cache):
        runtime.cache_compilations()
        for seed in range(options.seed, options.seed + options.sequences):
            try:
                play(seed, counts)
            except Exception:
                failures += 1
                traceback.print_exc(limit=-3)
    print(f"{options.sequences} sequences in {time.process_time():.0f} CPU seconds: {failures} failed.")
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    return failures > 0


if __name__ == "__main__":
    raise SystemExit(main())
