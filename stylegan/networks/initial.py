"""The weights that training starts from. Each has the distribution that its layer declares.

NumPy draws those declared by `normal_param`, because XLA takes ten seconds to compile the same draws. Any other
parameter gets its value from its own initialiser.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

_DEVIATIONS = "deviations"  # a collection of variables, with the paths of the parameters


def normal_param(module: nn.Module, name: str, shape: tuple[int, ...], deviation: float = 1.0) -> Array:
    if module.is_mutable_collection(_DEVIATIONS):
        module.put_variable(_DEVIATIONS, name, deviation)
    return module.param(name, nn.initializers.normal(deviation), shape)


def declared_values(variables: Mapping[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Split the result of a module's `init` into two dicts, keyed by parameter path.

    The first has the standard deviation of each `normal_param`. The second has the value of every other parameter.
    """
    deviations = flatten_dict(variables.get(_DEVIATIONS, {}))
    return deviations, {
        path: value for path, value in flatten_dict(variables["params"]).items() if path not in deviations
    }


def initial_parameters(shapes: Any, declared: tuple[dict[Any, Any], ...], rng: np.random.Generator) -> dict[str, Any]:
    (deviations, values), leaves = declared, flatten_dict(shapes)
    drawn = {
        path: rng.standard_normal(leaves[path].shape, np.float32) * deviations[path] for path in sorted(deviations)
    }
    return unflatten_dict(values | drawn)
