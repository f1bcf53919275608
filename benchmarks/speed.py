"""Time the real training step, and sampling, beside other implementations on the same machine.

    python benchmarks/speed.py narrow full large --peer DIR --peer-python EXE      on a CPU
    python benchmarks/speed.py fast --earlier DIR                                  beside another checkout of ours
    python benchmarks/speed.py paper256 paper1024 --half --ada --peer DIR          on a GPU

DIR is a checkout of NVlabs/stylegan2-ada-pytorch or, for a GPU, of NVlabs/stylegan3, and EXE a Python that has torch.
With neither --peer nor --earlier, the baseline is this project's plain formulation. Each contender runs alone, in a
process of its own.

A step costs Gmain + Dmain + path length / 4 + R1 / 16, with the optimiser and the moving average. Each time is the best
of `--repeats`, after one run that is not timed: of each phase on a CPU, and of 16 whole steps on an accelerator.
On a CPU, the last figure compares the step's arithmetic, by XLA's count, with this machine's rate for a large product.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from speed_timing import INTERVALS

HERE = Path(__file__).resolve().parent
# All are RGB and unconditional, with z = w = 512 except in `fast`, a clamp of 256 and the resnet discriminator.
_SMALL, _PAPER = {"mapping_layers": 2, "mbstd_group": 4}, {"mapping_layers": 8, "channel_max": 512}
WORKLOADS = {
    "fast": _SMALL | {"resolution": 64, "channel_base": 1024, "channel_max": 64, "batch": 8, "samples": 64},
    "narrow": _SMALL | {"resolution": 32, "channel_base": 2048, "channel_max": 128, "batch": 32, "samples": 64},
    "full": _SMALL | {"resolution": 32, "channel_base": 16384, "channel_max": 512, "batch": 16, "samples": 32},
    "large": _SMALL | {"resolution": 256, "channel_base": 16384, "channel_max": 512, "batch": 4, "samples": 8},
    "paper256": _PAPER | {"resolution": 256, "channel_base": 16384, "batch": 64, "mbstd_group": 8, "samples": 1024},
    "paper1024": _PAPER | {"resolution": 1024, "channel_base": 32768, "batch": 32, "mbstd_group": 4, "samples": 128},
}
# A file by which each peer is known.
PEERS = {"stylegan3": "training/networks_stylegan2.py", "stylegan2-ada-pytorch": "training/networks.py"}


def measure(python: str, script: Path, settings: dict[str, Any]) -> dict[str, float]:
    checkout = settings.get("checkout", str(HERE.parent))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([checkout, os.getenv("PYTHONPATH", "")])}
    printed = subprocess.check_output([python, script, json.dumps(settings)], env=environment)
    result = json.loads(printed.splitlines()[-1])
    sampling = result["seconds"].pop("sampling")
    step = sum(seconds / INTERVALS.get(name, 1) for name, seconds in result["seconds"].items())
    return {
        "training, images/s": settings["batch"] / step,
        "sampling, images/s": settings["samples"] / sampling,
        "peak memory, MB": result["peak_bytes"] / 1e6,
        "compiling, s": result["compile_seconds"],
        "% of a product's rate": 100 * result["product_seconds"] / step,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--peer", type=Path, metavar="DIR")
    parser.add_argument("--peer-python", default=sys.executable, metavar="EXE")
    parser.add_argument("--peer-tf32", action="store_true", help="let the peer use TF32, which its trainer turns off")
    parser.add_argument("--earlier", type=Path, metavar="DIR", help="another checkout of this project")
    parser.add_argument("--formulation", default="auto", help="ours, as in train.formulation")
    parser.add_argument("--micro-batch", type=int, help="in both, if the batch does not fit")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--half", action="store_true", help="half precision in both, for a GPU")
    parser.add_argument("--ada", action="store_true", help="augment in both: blit, geometry and colour, at p = 0.5")
    options = parser.parse_args()

    baselines: dict[str, tuple[str, Path, dict[str, Any]]] = {}
    if options.peer:
        if "fast" in options.workloads:
            parser.error("The peers have no recipe like fast.")
        repository = next((name for name, file in PEERS.items() if (options.peer / file).is_file()), None)
        if not repository:
            parser.error(f"{options.peer} is not a checkout of {' or '.join(PEERS)}")
        peer = {"peer": str(options.peer), "repository": repository}
        baselines["peer"] = options.peer_python, HERE / "speed_peer.py", peer
    if options.earlier:
        baselines["earlier"] = sys.executable, HERE / "speed_ours.py", {"checkout": str(options.earlier.resolve())}
    baselines = baselines or {"plain": (sys.executable, HERE / "speed_ours.py", {"plain": True})}

    print(f"{'':32}{'ours':>10}" + "".join(f"{name:>10}{'ratio':>8}" for name in baselines))
    for name in options.workloads:
        settings = {key: getattr(options, key) for key in ("repeats", "half", "ada", "peer_tf32", "formulation")}
        settings |= WORKLOADS[name] | {
            "name": name,
            "plain": False,
            "micro_batch": options.micro_batch or WORKLOADS[name]["batch"],
        }
        ours = measure(sys.executable, HERE / "speed_ours.py", settings)
        others = [measure(python, script, settings | own) for python, script, own in baselines.values()]
        for figure, value in ours.items():
            theirs = (other[figure] for other in others)
            columns = "".join(f"{other:10.2f}{f'{value / other:.2f}' if other else '-':>8}" for other in theirs)
            print(f"{name:10}{figure:22}{value:10.2f}{columns}", flush=True)


if __name__ == "__main__":
    main()
