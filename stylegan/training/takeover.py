"""Continuing a run that was begun with flaxmodels, from its checkpoint.

That file has the weights and the optimisers' moments. The rest of the state starts as in a new run.
"""

from typing import Any

import jax
import numpy as np
import optax
from flax.training.train_state import TrainState

from stylegan.config import Config, keys
from stylegan.config.schema import ModelConfig
from stylegan.config.sizes import format_size
from stylegan.errors import InputError
from stylegan.gan.initialization import starting_from
from stylegan.gan.state import State
from stylegan.interop import read_network

_MOST_IMAGES = 2**31 - 1
_TAKEN_AS_THEY_ARE = "params_ema_G", "w_avg", "noise_const", "pl_mean", "z_latent_anchors", "params_source_G"


def is_foreign_run(entries: dict[str, Any]) -> bool:
    """Whether a loaded file's `entries` are another trainer's whole training state, and not only weights."""
    has_batch = "batch" in entries.get("config", {}).get("train", {})
    return has_batch and {"step", "state_G", "state_D"} <= entries.keys() and "images_seen" not in entries


def has_taken(entries: dict[str, Any]) -> bool:
    """Whether these entries are a flaxmodels checkpoint that `described` has converted, and not one of ours."""
    return "z_preview" not in entries and not entries["dataset"]["count"]


def described(entries: dict[str, Any], config: Config, given: keys.Values) -> dict[str, Any]:
    """Return a flaxmodels checkpoint's `entries`, with the full config and the `images_seen` that it lacks.

    `given` holds the values of `config`, as a flat dict keyed by `section.key`.
    """
    architecture, anchors = entries["architecture"], entries.get("z_latent_anchors")
    location, is_few_shot = given["checkpoint.resume_from"], anchors is not None
    settings = {
        **{f"model.{name}": architecture[name] for name in ModelConfig.model_fields if name in architecture},
        **keys.flatten(entries["config"]),
        "data.resolution": format_size(architecture["width"], architecture["height"]),
        "data.channels": architecture["channels"],
        "data.labels": architecture["label_dim"] > 0,
        "data.mirror": True,
        "data.pixel_art": False,
        "train.ema_rampup": None,
        "augment.mode": "none",
        "adapt.enabled": is_few_shot,
        "adapt.anchors": None if anchors is None else len(anchors),
        # A run that has a source takes its model from its checkpoint, so the user need not spell that out.
        "init.source": given["init.source"] if is_few_shot else location,
    }
    theirs = keys.build({**given, **settings})
    # flaxmodels stores the batch of one device, and not the number of devices. So this assumes one.
    images_seen = entries["step"] * settings["train.batch"]
    if not 0 <= images_seen <= _MOST_IMAGES:
        raise InputError(f"{location} is at step {entries['step']}, which is out of range. Name it in init.source.")
    return entries | {
        "config": theirs.model_dump(),
        "dataset": entries["dataset"] | {"count": 0, "fingerprint": ""},
        "images_seen": images_seen,
        **({"params_source_G": _source_generator(entries, config, location)} if is_few_shot else {}),
    }


def continued(entries: dict[str, Any], new: State) -> State:
    """Copy the weights, optimiser moments and counters of the flaxmodels checkpoint `entries` into the state `new`."""
    taken = {name: entries[name] for name in _TAKEN_AS_THEY_ARE if name in entries}
    return new.with_entries(taken).replace(
        images_seen=np.int32(entries["images_seen"]),
        state_G=_train_state(entries["state_G"], new.state_G),
        state_D=_train_state(entries["state_D"], new.state_D),
    )


def _train_state(saved: dict[str, Any], new: TrainState) -> TrainState:
    """Build one network's TrainState from the weights and optimiser moments that flaxmodels saved for it.

    Layers that the checkpoint lacks, such as the patch head, stay as in `new`.
    """
    network = starting_from(new.params | saved["params"], new)
    if "opt_state" not in saved:
        return network
    (moments,) = saved["opt_state"]
    nu = optax.tree_utils.tree_get(network.opt_state, "nu") | moments["nu"]
    opt_state = optax.tree_utils.tree_set(network.opt_state, count=np.int32(moments["count"]), nu=nu)
    return network.replace(step=np.int32(saved["step"]), opt_state=opt_state)


def _source_generator(entries: dict[str, Any], config: Config, location: str) -> dict[str, Any]:
    """Read from `init.source` the frozen source generator that the few-shot adaptation loss compares against."""
    if not (config.adapt.enabled and config.init.source):
        raise InputError(
            f"{location} is a few-shot run, and lacks the network that it adapts. Use --config adapt, and name that "
            "network in init.source."
        )
    source = read_network(config.init.source, only=["params_ema_G", "state_G/params"])
    params = source.get("state_G", {}).get("params", source["params_ema_G"])
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, entries["params_ema_G"]):
        raise InputError(f"init.source has another generator's shapes than {location}, so it is not that run's source.")
    return params
