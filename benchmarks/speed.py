"""Time the real training step, and sampling, beside a baseline on the same machine.

    python benchmarks/speed.py narrow full large --peer DIR --peer-python EXE

DIR is a checkout of NVlabs/stylegan2-ada-pytorch, and EXE a Python that has torch. Without them, the baseline is this
project's own plain `lax` convolutions. Each contender runs alone, in a process of its own.

A step costs Gmain + Dmain + path length / 4 + R1 / 16, with the optimiser and the moving average. Each phase's time is
the best of `--repeats`, after one run that is not timed.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# RGB and unconditional, with z = w = 512, two mapping layers, a clamp of 256 and the resnet discriminator.
WORKLOADS = {
    "narrow": {"resolution": 32, "channel_base": 2048, "channel_max": 128, "batch": 32},
    "full": {"resolution": 32, "channel_base": 16384, "channel_max": 512, "batch": 16},
    "large": {"resolution": 256, "channel_base": 16384, "channel_max": 512, "batch": 4},
}
RUNS_A_STEP = {"GENERATOR": 1, "PATH_LENGTH": 1 / 4, "DISCRIMINATOR": 1, "R1": 1 / 16, "average": 1}


def measure(python: str, script: str, settings: dict[str, Any]) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name(script)), json.dumps(settings)]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    seconds = result["seconds"]
    return {
        "training, images/s": settings["batch"] / sum(seconds[name] * runs for name, runs in RUNS_A_STEP.items()),
        "sampling, images/s": settings["samples"] / seconds["sampling"],
        "peak memory, MB": result["peak_bytes"] / 1e6,
        "compiling, s": result["compile_seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--peer", type=Path, metavar="DIR")
    parser.add_argument("--peer-python", default=sys.executable, metavar="EXE")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--half", action="store_true", help="half precision in both, for a GPU")
    parser.add_argument("--ada", action="store_true", help="augment in both: blit, geometry and colour, at p = 0.5")
    options = parser.parse_args()
    if options.peer and not (options.peer / "training" / "networks.py").is_file():
        parser.error(f"{options.peer} is not a checkout of stylegan2-ada-pytorch")

    print(f"{'':28}{'ours':>10}{'peer' if options.peer else 'plain lax':>10}{'ratio':>8}")
    for name in options.workloads:
        settings = WORKLOADS[name] | {"repeats": options.repeats, "half": options.half, "ada": options.ada}
        settings["samples"] = 2 * settings["batch"]
        ours = measure(sys.executable, "speed_ours.py", settings | {"plain": False})
        if options.peer:
            baseline = measure(options.peer_python, "speed_peer.py", settings | {"peer": str(options.peer)})
        else:
            baseline = measure(sys.executable, "speed_ours.py", settings | {"plain": True})
        for figure, value in ours.items():
            ratio = f"{value / baseline[figure]:.2f}" if baseline[figure] else "-"
            print(f"{name:8}{figure:20}{value:10.2f}{baseline[figure]:10.2f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    main()
