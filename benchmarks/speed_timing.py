"""What both contenders of speed.py report, measured in one way. It needs only the standard library."""

import json
import resource
import sys
import timeit
from collections.abc import Callable


def report(
    jobs: dict[str, Callable[[], object]], repeats: int, compile_seconds: float, device_peak: Callable[[], int | None]
) -> None:
    seconds = {name: min(timeit.repeat(job, number=1, repeat=1 + repeats)[1:]) for name, job in jobs.items()}
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        json.dumps({"seconds": seconds, "compile_seconds": compile_seconds, "peak_bytes": device_peak() or host_peak})
    )
