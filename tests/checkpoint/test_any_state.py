"""Models that hold functions and optimisers that hold infinity are saved. Diverged ones are not."""

import functools
import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, serialization

from stylegan.checkpoint import Checkpointer, NonFiniteError, TemplateError, load_checkpoint, save_checkpoint
from stylegan.errors import InputError

PARAMS = {"w": np.ones(3, np.float32), "value": np.float32(1), "best_value": np.float32(1)}
PLATEAU = optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau())
BACKTRACKING = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(5, store_grad=True))
SGD = optax.sgd(0.1)
LEAKY = functools.partial(jax.nn.leaky_relu, negative_slope=0.1)


class Network(NamedTuple):
    layers: list[Any]
    heads: dict[str, Any]
    dtype: Any
    optimiser: Any


def network(weight):
    layers = [np.full(2, weight), jax.nn.gelu, np.full(3, weight), LEAKY, (np.tanh, jnp.add)]
    return Network(layers, {"gain": np.float32(weight), "last": jnp.exp}, jnp.bfloat16, SGD)


def round_trip(folder, state, template):
    with Checkpointer(folder) as checkpointer:
        checkpointer.save(1, {"state": state}, required=True)
        return checkpointer.restore(template={"state": template} if template else None).extras["state"]


def test_the_functions_in_a_tree_come_from_its_template(tmp_path):
    np.testing.assert_equal(round_trip(tmp_path, network(5.0), network(0.0)), network(5.0))
    assert round_trip(tmp_path, network(5.0), None)["heads"] == {"gain": 5, "last": None}

    path = save_checkpoint(tmp_path / "gan", network(5.0), network(6.0), {}, {}, 1, np.zeros((1, 2)))
    loaded = load_checkpoint(path, replicate=False, template={"state_D": network(0.0)})
    np.testing.assert_equal(loaded["state_D"], network(6.0))


def test_a_registered_dict_keeps_its_functions(tmp_path):
    model = {"weight": np.ones(2), "activation": LEAKY}
    with Checkpointer(tmp_path, {"model": model}) as checkpointer:
        checkpointer.save(1)
        model["weight"] = np.zeros(2)
        checkpointer.restore()
    assert model["weight"].tolist() == [1, 1] and model["activation"] is LEAKY


@pytest.mark.parametrize(("saved", "model"), [(np.ones(2), LEAKY), (LEAKY, np.ones(2))])
def test_a_function_never_stands_in_for_an_array(tmp_path, saved, model):
    with pytest.raises(TemplateError, match="state/layer is"):
        round_trip(tmp_path, {"layer": saved}, {"layer": model})


@pytest.mark.parametrize("code", [print, jax.jit(abs), SGD], ids=["function", "jitted", "optimiser"])
def test_an_entry_with_nothing_to_save_is_refused(tmp_path, code):
    with pytest.raises(InputError, match="Cannot save state, a "):
        round_trip(tmp_path, code, None)


@pytest.mark.parametrize("optimiser", [PLATEAU, optax.lbfgs(), BACKTRACKING], ids=["plateau", "zoom", "backtracking"])
def test_an_optimiser_that_starts_with_infinity_is_saved_in_any_form(tmp_path, optimiser):
    state = optimiser.init(PARAMS)
    assert any(np.isinf(leaf).any() for leaf in jax.tree.leaves(state))
    wrapped = nnx.Optimizer(nnx.Dict(w=nnx.Param(jnp.ones(3))), optimiser, wrt=nnx.Param)
    stacked = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), state)
    for form in (state, serialization.to_state_dict(state), nnx.state(wrapped), stacked):
        np.testing.assert_equal(jax.tree.leaves(round_trip(tmp_path, form, form)), jax.tree.leaves(form))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_optimiser_of_optax_can_be_saved_before_its_first_step(tmp_path):
    def needs(function):
        return [name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty]

    makers = [each for each in vars(optax).values() if getattr(each, "__module__", "") == "optax._src.alias"]
    states = [maker(*[0.1] * len(needs(maker))).init(PARAMS) for maker in makers if maker is not optax.noisy_sgd]
    assert len(round_trip(tmp_path, states, None)) > 20


@pytest.mark.parametrize(
    ("path", "bad"),
    [
        ("params/value", np.inf),
        ("params/best_value", np.inf),
        ("optimiser/0/0/nu/best_value", np.inf),
        ("optimiser/1/best_value", np.nan),
        ("optimiser/1/best_value", -np.inf),
        ("optimiser/1/avg_value", np.inf),
    ],
)
def test_a_diverged_state_with_such_an_optimiser_displaces_nothing(tmp_path, listing, path, bad):
    def spoil(keys, leaf):
        return np.float32(bad) if jax.tree_util.keystr(keys, simple=True, separator="/") == path else leaf

    state = {"params": PARAMS, "optimiser": PLATEAU.init(PARAMS)}
    with Checkpointer(tmp_path, keep=1) as checkpointer:
        checkpointer.save(1, state, required=True)
        with pytest.raises(NonFiniteError, match=f"in {path}\\."):
            checkpointer.save(2, jax.tree.map_with_path(spoil, state), required=True)
    assert listing(tmp_path) == ["ckpt_1.pickle"]
