"""The weights that training starts from. They have the distribution that `init` gives, and need no compiling."""

from typing import Any

import jax
import numpy as np

from stylegan.networks.mapping import LR_MULTIPLIER


def initial_parameters(shapes: Any, rng: np.random.Generator) -> dict[str, Any]:
    def draw(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        network, layer, name = path[0].key, path[-2].key, path[-1].key
        if name not in ("weight", "const"):
            return np.full(leaf.shape, layer == "affine", np.float32)
        is_slowed = network == "mapping" and layer != "embed"
        return rng.standard_normal(leaf.shape, np.float32) / (LR_MULTIPLIER if is_slowed else 1)

    return jax.tree.map_with_path(draw, shapes)
