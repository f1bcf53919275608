"""What both contenders of speed.py report, measured in one way. It needs only the standard library."""

import json
import resource
import sys
import timeit
from collections.abc import Callable
from typing import Any

Job = Callable[[], object]
INTERVALS = {"GENERATOR": 1, "PATH_LENGTH": 4, "DISCRIMINATOR": 1, "R1": 16, "EMA": 1}
CYCLE = max(INTERVALS.values())


def report(
    settings: dict[str, Any],
    *,
    phases: dict[str, Job],
    take_step: Callable[[int], object],
    sample: Job,
    wait: Job,
    device_peak: Callable[[], int] | None,
    compile_seconds: float = 0,
    product_seconds: float = 0,
) -> None:
    """Print the figures as a line of JSON. `device_peak` gives an accelerator's peak memory, and is None on a CPU."""

    def best(job: Job) -> float:
        return min(timeit.repeat(lambda: (job(), wait()), number=1, repeat=1 + settings["repeats"])[1:])

    if device_peak:
        # The host runs ahead of an accelerator, so waiting after each phase would add time that training does not take.
        seconds = {"step": best(lambda: [take_step(step) for step in range(CYCLE)]) / CYCLE}
    else:
        seconds = {name: best(job) for name, job in phases.items()}
    seconds["sampling"] = best(sample)
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak_bytes = device_peak() if device_peak else host_peak
    others = {"peak_bytes": peak_bytes, "compile_seconds": compile_seconds, "product_seconds": product_seconds}
    print(json.dumps({"seconds": seconds, **others}))
