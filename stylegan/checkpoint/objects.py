"""How to read the state of each kind of Python object for a save, and how to put it back on a restore."""

import copy
import dataclasses
import datetime
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class Parts:
    """An object's state, and the function that restores it from a saved copy. The state may hold other objects."""

    state: Any
    # Takes such a state and returns the object with it: the same object if it can change, or else a new one.
    assemble: Callable[[Any], Any]
    # How saved state must agree with `state`:
    #   plain     as it would if `state` stood in the object's place
    #   fields    in exactly the same fields
    #   at least  in the fields that `state` has, since an object may gain attributes as it runs
    #   free      however the object sees fit
    fit: Literal["plain", "fields", "at least", "free"] = "plain"


def take_apart(value: Any) -> Parts | None:
    """Split an object into its state and a function that restores it. Returns None if no state can be found.

    Do not pass an array, a scalar or a built-in container.
    """
    # An object of nnx's can exist only once nnx is imported, and importing it is slow.
    nnx = sys.modules.get("flax.nnx")

    if isinstance(value, enum.Enum):
        return Parts(value.value, type(value))
    if isinstance(value, PurePath):
        return Parts(str(value), type(value))
    if isinstance(value, datetime.date):
        return Parts(value.isoformat(), value.fromisoformat)
    if is_code(value):
        return None
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return Parts(value.state_dict(), _in_place(value, value.load_state_dict), "free")
    if nnx and isinstance(value, nnx.Pytree):
        return Parts(nnx.state(value), _in_place(value, functools.partial(nnx.update, value)))
    if isinstance(value, dict):
        return Parts(dict(value), functools.partial(_dict_like, value))
    if jax.tree_util.is_tree_node(type(value)):
        return _pytree_node(value)
    if isinstance(value, Mapping):
        return Parts(dict(value), type(value))
    if isinstance(value, list | tuple):
        return Parts(list(value), type(value))
    if hasattr(value, "model_dump") and hasattr(value, "model_validate"):
        return Parts(value.model_dump(), value.model_validate, "free")
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Parts(bits.state, _in_place(value, functools.partial(setattr, bits, "state")), "free")
    if _is_frozen(value):
        return Parts(_attributes(value), lambda state: _set_attributes(copy.copy(value), state), "fields")
    if hasattr(value, "__setstate__") and (state := value.__getstate__()) is not None:
        return Parts(state, _in_place(value, value.__setstate__), "free")
    if hasattr(value, "__array__"):
        # Another library's tensor has attributes too, but its numbers are not among them.
        return Parts(np.asarray(value), lambda array: array)
    if _is_all_attributes(value):
        return Parts(_attributes(value), functools.partial(_set_attributes, value), "at least")
    return None


def _in_place(value: Any, load: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def assemble(state: Any) -> Any:
        load(state)
        return value

    return assemble


def _dict_like(model: dict[Any, Any], state: dict[Any, Any]) -> dict[Any, Any]:
    # A copy keeps what a subclass's constructor would need, such as a defaultdict's factory.
    result = copy.copy(model)
    result.clear()
    result.update(state)
    return result


def _pytree_node(node: Any) -> Parts:
    """Split a pytree node, such as a TrainState, into a dict by field name. Its static fields are not saved."""
    keyed, structure = jax.tree.flatten_with_path(node, is_leaf=lambda path, _: bool(path), is_leaf_takes_path=True)
    state = {_key_name(key): child for (key,), child in keyed}
    return Parts(state, lambda saved: jax.tree.unflatten(structure, [saved[name] for name in state]), "fields")


def _key_name(key: Any) -> Any:
    return next((getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field)), str(key))


def _is_frozen(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.frozen


def _is_all_attributes(value: Any) -> bool:
    """Whether an object's attributes hold all its state. False if a base class written in C may hold more."""
    bases = set(type(value).__mro__) - {object, types.SimpleNamespace}
    has_hidden_state = any(inspect.isbuiltin(vars(base).get("__new__")) for base in bases)
    return not has_hidden_state and (hasattr(value, "__dict__") or hasattr(value, "__slots__"))


def is_code(value: Any) -> bool:
    """Whether this is a function, a class, a dtype or a module. Those belong to the program, and are never saved."""
    if isinstance(value, tuple) and value:
        return all(map(is_code, value))  # An optax optimiser is a tuple of functions.
    if jax.tree_util.is_tree_node(type(value)):
        return False
    wrapper = isinstance(value, functools.partial) or (callable(value) and hasattr(value, "__wrapped__"))
    if isinstance(value, np.ufunc | jnp.ufunc | np.dtype):
        return True
    return wrapper or inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)


def _attributes(value: Any) -> dict[str, Any]:
    """An object's attributes and slots, without its functions: a file never holds code."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {name: child for name, child in {**(in_dict or {}), **(in_slots or {})}.items() if not is_code(child)}


def _set_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    for name, child in attributes.items():
        object.__setattr__(value, name, child)
    return value
