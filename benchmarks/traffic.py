"""Print the bytes that each device adds up with the others in a training step, for each preset. Nothing is compiled.

python benchmarks/traffic.py
"""

import math
from typing import Any

import jax

from stylegan import load_config
from stylegan.config.derive import derive
from stylegan.config.loading import presets
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import state_template

SIZE_IF_UNSET = {"auto": 256, "adapt": 256, "stylegan2": 1024}


def megabytes(params: Any) -> float:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(params)) / 1e6


def main() -> None:
    print("| Preset | Pixels | G, MB | D, MB | Mean step, MB |\n|---|---|---|---|---|")
    for name in presets():
        size = {"data.resolution": SIZE_IF_UNSET[name]} if name in SIZE_IF_UNSET else {}
        shape = {} if name == "quickstart" else {"run_dir": "unused", "data.path": "unused", "data.channels": 3}
        config = derive(load_config(name, size | shape), accelerators=1)
        step_config = step_config_of(config, label_dim=10 if config.data.labels else 0)
        state = state_template(step_config)
        of_G, of_D = megabytes(state.state_G.params), megabytes(state.state_D.params)
        sizes = {"G": of_G, "D": of_D, "GD": of_G + of_D}
        step = sum(sizes[phase.network] / every for phase, every in step_config.intervals.items())
        print(f"| `{name}` | {config.data.resolution} | {of_G:.1f} | {of_D:.1f} | {step:.1f} |")


if __name__ == "__main__":
    main()
