"""Registered objects, templates, and the three functions."""

import argparse
import collections
import dataclasses
import datetime
import enum
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
import pytest
from flax import jax_utils, nnx
from flax.core import FrozenDict
from flax.training.train_state import TrainState

from stylegan import parallel
from stylegan.checkpoint import (
    Checkpointer,
    TemplateError,
    get_latest_checkpoint,
    load_checkpoint,
    read_checkpoint,
    save_checkpoint,
)
from stylegan.errors import InputError

ADAM = optax.adam(0.1)


def new_state(width=3):
    params = {"dense": {"kernel": np.ones((2, width), np.float32), "bias": np.zeros(width, jnp.bfloat16)}}
    return TrainState.create(apply_fn=None, params=params, tx=ADAM)


@jax.jit
def train(state):
    return state.apply_gradients(grads=state.params)


def assert_equal(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


def round_trip(folder, saved, fresh, **options):
    with Checkpointer(folder, saved) as checkpointer:
        checkpointer.save(1)
    return Checkpointer(folder, fresh).restore(**options)


class Loader:
    def __init__(self, seen):
        self.seen = seen

    def state_dict(self):
        return {"order": np.arange(self.seen)}

    def load_state_dict(self, state):
        self.seen = len(state["order"])


class Stage(enum.Enum):
    WARM_UP = 0
    MAIN = 1


@dataclasses.dataclass(slots=True)
class Best:
    score: float = float("inf")


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 0.1
    folder: Path = Path("runs")


class Model:
    def __init__(self, width=2):
        self.weights = np.zeros(width)
        self.activation = jax.nn.relu
        self.optimizer = ADAM
        self.started = datetime.datetime.now()
        self.history = []
        self.stage = Stage.WARM_UP
        self.best = Best()
        self.counts = collections.defaultdict(int)


def test_a_train_state_continues_as_if_never_saved(tmp_path):
    state = train(new_state())
    restored = round_trip(tmp_path, {"state": state}, {"state": new_state()}).objects["state"]
    assert_equal(train(restored), train(state))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_typed_keys_come_back_with_or_without_a_template(tmp_path, impl):
    keys = jax.random.split(jax.random.key(1, impl=impl))
    registered = round_trip(tmp_path, {"keys": keys}, {"keys": keys[::-1]}).objects["keys"]
    assert (registered == keys).all()
    assert (Checkpointer(tmp_path).restore().extras["keys"] == keys).all()
    with pytest.raises(TemplateError, match=f"a {impl} key of shape"):
        Checkpointer(tmp_path, {"keys": keys[0]}).restore()


def test_a_plain_object_is_filled_in_place_and_keeps_its_code(tmp_path):
    model, fresh = Model(), Model()
    model.weights += 1
    model.history, model.stage, model.best.score, model.added_later = [3, 2], Stage.MAIN, 2.0, np.ones(1)
    model.counts["a"] += 1
    round_trip(tmp_path, [model], [fresh])
    np.testing.assert_equal(vars(fresh), vars(model))
    assert fresh.counts["unseen"] == 0
    assert list(read_checkpoint(tmp_path)) == ["format_version", "step", "meta", "Model"]


def test_objects_that_manage_their_own_state(tmp_path):
    def make(seed):
        return [Loader(seed), random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]

    saved, fresh = make(5), make(1)
    round_trip(tmp_path, saved, fresh)
    assert fresh[0].seen == 5
    assert [source.random() for source in fresh[1:]] == [source.random() for source in saved[1:]]


def test_dicts_and_lists_are_filled_in_place_and_immutable_values_replaced(tmp_path):
    saved = {"table": {"w": jnp.ones(2)}, "log": [1, 2], "frozen": FrozenDict(w=np.ones(1)), "settings": Settings(0.5)}
    fresh = {"table": {"w": jnp.zeros(2)}, "log": [], "frozen": FrozenDict(w=np.zeros(1)), "settings": Settings()}
    restored = round_trip(tmp_path, saved, fresh).objects
    assert isinstance(fresh["table"]["w"], jax.Array)
    assert_equal([fresh["table"], fresh["log"], restored["frozen"]], [saved["table"], [1, 2], saved["frozen"]])
    assert (restored["settings"], fresh["settings"]) == (Settings(0.5), Settings())


def test_nnx_modules_and_states(tmp_path):
    def make(seed):
        return nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))

    saved, fresh, other = make(0), make(1), make(2)
    state = nnx.state(other)
    round_trip(tmp_path, {"module": saved, "state": nnx.state(saved)}, {"module": fresh, "state": state})
    nnx.update(other, state)
    x = jnp.ones((8, 2))
    expected = saved(x)
    assert_equal([fresh(x), other(x)], [expected, expected])


def test_extras_come_back_beside_objects_registered_later(tmp_path):
    with Checkpointer(tmp_path, {"a": [1]}) as checkpointer:
        checkpointer.register(b=[2])
        checkpointer.register(a=[3])
        path = checkpointer.save(4, {"epoch": 9}, meta={"host": "x"})
        restored = checkpointer.restore()
    assert (restored.step, restored.path, restored.meta) == (4, path, {"host": "x"})
    assert (restored.objects, restored.extras) == ({"a": [3], "b": [2]}, {"epoch": 9})


@pytest.mark.parametrize("name", ["step", "meta", "format_version", "model"])
def test_an_extra_never_overwrites_an_entry_or_the_step(tmp_path, name):
    with pytest.raises(InputError, match=name):
        Checkpointer(tmp_path, {"model": Model()}).save(1, {name: 0})


def test_two_objects_of_one_type_need_names(tmp_path):
    with pytest.raises(InputError, match="by name"):
        Checkpointer(tmp_path, [Model(), Model()])


def test_every_mismatch_is_reported_by_path_and_nothing_is_changed(tmp_path):
    loader = Loader(1)
    saved = {"loader": Loader(5), "model": Model(2), "tree": {"a": np.ones(2), "b": np.ones(2), "c": np.ones(2)}}
    fresh = {"loader": loader, "model": Model(3), "tree": {"a": np.ones(2, "i1"), "c": {"w": np.ones(2)}, "d": [1]}}
    with pytest.raises(TemplateError) as error:
        round_trip(tmp_path, saved, fresh | {"new": np.ones(1)})
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "model/weights is float64[2] in the checkpoint, but float64[3] is expected",
        "tree/a is float64[2] in the checkpoint, but int8[2] is expected",
        "tree/c is float64[2] in the checkpoint, but a dict is expected",
        "missing from the checkpoint: tree/d",
        "extra in the checkpoint: tree/b",
        "missing from the checkpoint: new",
    ]
    assert loader.seen == 1


@pytest.mark.parametrize("selection", [{"only": ["state/params"]}, {"ignore": ["*/opt_state", "*/step", "Loader"]}])
def test_what_is_not_selected_keeps_its_value(tmp_path, selection):
    trained, fresh, loader = train(new_state()), new_state(), Loader(1)
    saved = {"state": trained, "Loader": Loader(5)}
    restored = round_trip(tmp_path, saved, {"state": fresh, "Loader": loader}, **selection)
    assert_equal(restored.objects["state"], fresh.replace(params=trained.params))
    assert (restored.step, loader.seen) == (1, 1)


def test_ignoring_what_does_not_fit_loads_the_rest(tmp_path):
    saved = {"net": {"body": np.ones(2), "head": np.ones(10), "old": np.ones(1)}}
    fresh = {"net": {"body": np.zeros(2), "head": np.zeros(3), "new": [np.zeros(1)]}}
    round_trip(tmp_path, saved, fresh, ignore=["net/head", "net/old", "net/new"])
    assert_equal(fresh["net"], {"body": np.ones(2), "head": np.zeros(3), "new": [np.zeros(1)]})


def test_a_selection_reaches_into_tuples_and_names_what_it_cannot_find(tmp_path):
    round_trip(tmp_path, {"pair": (1, {"a[0]": 2, "b": 3})}, {})
    assert read_checkpoint(tmp_path, only="pair/1/a[0]") == {"pair": (None, {"a[0]": 2})}
    with pytest.raises(InputError, match=r"has no pear, pair/2\. It holds .*pair"):
        read_checkpoint(tmp_path, only=["pair", "pear", "pair/2"])


def save_gan(folder, state, step, config=None):
    anchors = np.ones((16, 4), np.float32)
    return save_checkpoint(folder, state, state, state.params, config, step, anchors, pl_mean=np.float32(2), seen=64)


@pytest.mark.parametrize(
    "make_template",
    [new_state, lambda: jax.eval_shape(new_state), lambda: parallel.replicate(new_state())],
    ids=["plain", "shapes", "replicated"],
)
def test_the_three_functions(tmp_path, listing, make_template):
    state = train(new_state())
    for step in (9, 10, 11):
        path = save_gan(tmp_path, jax_utils.replicate(state), step, {"rate": 0.1})
    assert listing(tmp_path) == ["ckpt_10.pickle", "ckpt_11.pickle"]
    assert get_latest_checkpoint(tmp_path) == path

    loaded = load_checkpoint(path, template={"state_G": make_template()})
    assert_equal(loaded["state_G"], parallel.replicate(state))
    assert_equal(loaded["state_D"]["params"], parallel.replicate(state.params))
    assert_equal(loaded["pl_mean"], parallel.replicate(np.float32(2)))
    assert (loaded["step"], loaded["config"], loaded["seen"]) == (11, {"rate": 0.1}, 64)
    assert_equal(load_checkpoint(path, replicate=False, template={"state_G": make_template()})["state_G"], state)


def test_a_replicated_object_is_replicated_again_and_host_state_is_not(tmp_path):
    state = parallel.replicate(train(new_state()))
    with Checkpointer(tmp_path, {"state": state, "host": {"order": np.arange(3)}}, replicated=True) as checkpointer:
        checkpointer.save(1)
        checkpointer.register(state=parallel.replicate(new_state()))
        assert_equal(checkpointer.restore().objects, {"state": state, "host": {"order": np.arange(3)}})


class Validated(pydantic.BaseModel):
    rate: float = 0.1
    folder: Path = Path("runs")


@pytest.mark.parametrize("config", [Settings(), Validated(), argparse.Namespace(rate=0.1, folder=Path("runs"))])
def test_a_config_is_stored_as_plain_data(tmp_path, config):
    path = save_gan(tmp_path, new_state(), 0, config)
    assert load_checkpoint(path)["config"] == {"rate": 0.1, "folder": "runs"}
    assert load_checkpoint(path, template={"config": config})["config"] == config
