"""Starting a run from another network's weights: copy those that fit, and report those that do not."""

import logging
from collections.abc import Sequence
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from stylegan.config.small_data import InitConfig
from stylegan.errors import InputError
from stylegan.gan.config import StepConfig
from stylegan.gan.initialization import extra_state, starting_from
from stylegan.gan.state import State
from stylegan.io.trees import Selection, matches
from stylegan.networks.generator import EMA_ENTRIES
from stylegan.training.refitting import FIRST_MAPPING_LAYER, Refitting, Weights

log = logging.getLogger(__name__)

SOURCE_ENTRIES = "architecture", "dataset/class_names", *EMA_ENTRIES, "state_G/params", "state_D/params"


def with_weights_of(
    source: dict[str, Any], init: InitConfig, state: State, config: StepConfig, classes: Sequence[str] = ()
) -> State:
    """Return the initial `state` with weights copied in from the network `source`. Arrays stay on the host.

    A weight is copied if `init.only` and `init.ignore` select it, and its shape fits or can be adapted.
    """
    fresh = _flat(G=state.state_G.params, D=state.state_D.params)
    _check_patterns(init, fresh)
    params_G = source.get("state_G", {}).get("params", source["params_ema_G"])
    offered = _flat(G=params_G, D=source.get("state_D", {}).get("params", {}))
    selection = Selection(init.only, init.ignore)
    refitting = Refitting(config.architecture, source.get("dataset", {}).get("class_names", ()), classes)

    def fitting(weights: Weights) -> Weights:
        wanted = [path for path in fresh if path in weights and selection.wants(path)]
        fitted = {path: refitting.array(path, weights[path], fresh[path]) for path in wanted}
        return {path: weight for path, weight in fitted.items() if weight is not None}

    taken = fitting(offered)
    _report(init, fresh, offered, taken, selection)
    if "G/mapping/embed/weight" in taken and (line := refitting.describe_classes()):
        log.info("%s", line)
    frozen = (f"D/{block}/{layer}" for block, layer in config.frozen_layers)
    if untrained := [layer for layer in frozen if f"{layer}/weight" not in taken]:
        log.warning("init.freeze_d freezes new layers, which will stay random: %s.", ", ".join(untrained))
    averaged = fitting(_flat(G=source["params_ema_G"]))
    networks = unflatten_dict(refitting.completed(taken, fresh, offered), sep="/")
    noise = [
        theirs if theirs.shape == ours.shape else ours
        for ours, theirs in zip(state.noise_const, source["noise_const"], strict=False)
    ]
    return state.replace(
        state_G=starting_from(networks["G"], state.state_G),
        state_D=starting_from(networks["D"], state.state_D),
        params_ema_G=unflatten_dict(refitting.completed(averaged, fresh, offered), sep="/")["G"],
        extra=extra_state(config, networks["G"]),
        w_avg=source["w_avg"] if FIRST_MAPPING_LAYER in taken else state.w_avg,
        noise_const=noise + state.noise_const[len(noise) :],
    )


def _flat(**networks: Any) -> Weights:
    return flatten_dict(networks, sep="/")


def _check_patterns(init: InitConfig, weights: Weights) -> None:
    for key, patterns in (("only", init.only), ("ignore", init.ignore)):
        for pattern in patterns or ():
            if not any(matches(path, [pattern]) for path in weights):
                parts = ", ".join(dict.fromkeys("/".join(path.split("/")[:2]) for path in weights))
                raise InputError(f"init.{key} has {pattern!r}, which names no weights. Use G, D, or a part: {parts}.")


def _report(init: InitConfig, fresh: Weights, offered: Weights, taken: Weights, selection: Selection) -> None:
    if not taken:
        raise InputError(f"None of the weights of {init.source} both fit this run and pass init.only and init.ignore.")
    log.info("Fine-tuning from %s: took %d of %d arrays.", init.source, len(taken), len(fresh))
    left = [path for path in fresh if path not in taken]
    if not any(path.startswith("D/") for path in offered):
        left = [path for path in left if not path.startswith("D/")]
        if any(path.startswith("D/") and selection.wants(path) for path in fresh):
            log.warning("%s has no discriminator, so a new one starts from random weights.", init.source)
    lists = {
        "New, since they were not asked for": [path for path in left if not selection.wants(path)],
        "New, since the source lacks them": [path for path in left if selection.wants(path) and path not in offered],
        "New, since the source's have another shape": [p for p in left if selection.wants(p) and p in offered],
        "Fitted to other classes or channels": [path for path in taken if offered[path].shape != fresh[path].shape],
        "In the source, but with no place here": [path for path in offered if path not in fresh],
    }
    for title, paths in lists.items():
        if paths:
            log.info("%s: %s.", title, ", ".join(_shortened(paths, [*fresh, *offered])))


def _shortened(paths: list[str], everything: list[str]) -> list[str]:
    """Shorten a list of weight paths: a layer, block or network whose arrays are all listed is named only once."""
    others = set(everything) - set(paths)

    def widest(path: str) -> str:
        prefixes = ("/".join(path.split("/")[: n + 1]) for n in range(path.count("/") + 1))
        return next(prefix for prefix in prefixes if not any(other.startswith(f"{prefix}/") for other in others))

    return list(dict.fromkeys(map(widest, paths)))
