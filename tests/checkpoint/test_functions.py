"""The three functions, as a user's own pmapped script calls them. The tests have two devices."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import jax_utils
from flax.training.train_state import TrainState

from stylegan import StyleGANError, parallel
from stylegan.checkpoint import get_latest_checkpoint, load_checkpoint, read_checkpoint, save_checkpoint
from stylegan.errors import InputError

# Every array has 2 rows, so that none can be told from a replicated one by its first axis.
PARAMS = {"kernel": np.ones((2, 3), np.float32), "bias": np.zeros(2, np.float32)}
STATE = jax.tree.map(np.asarray, TrainState.create(apply_fn=None, params=PARAMS, tx=optax.sgd(0.1)).replace(step=7))
ANCHORS = np.ones((2, 4), np.float32)
REPLICATE = {
    "on devices": jax_utils.replicate,
    "fetched": lambda tree: jax.device_get(jax_utils.replicate(tree)),
    "stacked": lambda tree: jax.tree.map(lambda leaf: jnp.stack([leaf] * 2), tree),
}


@pytest.fixture(params=REPLICATE)
def replicate(request):
    return REPLICATE[request.param]


def shapes(tree):
    return jax.tree.map(np.shape, tree)


def test_pl_mean_need_not_be_given(tmp_path):
    save_checkpoint(tmp_path, STATE, STATE, PARAMS, {}, 7, ANCHORS)
    assert load_checkpoint(get_latest_checkpoint(tmp_path))["pl_mean"].tolist() == [0, 0]


def test_what_is_replicated_in_any_way_loses_its_axis_and_gets_it_back(tmp_path, replicate):
    state, ema, anchors, pl_mean = replicate((STATE, PARAMS, ANCHORS, np.float32(3)))
    path = save_checkpoint(tmp_path, state, state, ema, {}, state.step, anchors, pl_mean=pl_mean)
    saved, loaded = read_checkpoint(path), load_checkpoint(path, template={"state_G": state, "params_ema_G": ema})
    assert shapes(saved["state_D"]["params"]) == shapes(saved["params_ema_G"]) == shapes(PARAMS)
    assert (saved["step"], saved["pl_mean"].shape, saved["z_latent_anchors"].shape) == (7, (), (2, 4))
    names = "state_G", "params_ema_G", "z_latent_anchors", "pl_mean"
    assert shapes([loaded[name] for name in names]) == shapes([state, ema, anchors, pl_mean])


@pytest.mark.parametrize("template", [{}, {"params_ema_G": PARAMS}])
def test_an_ema_that_was_not_replicated_stays_so(tmp_path, replicate, template):
    state = replicate(STATE)
    loaded = load_checkpoint(save_checkpoint(tmp_path, state, state, PARAMS, {}, 7, ANCHORS), template=template)
    assert shapes(loaded["params_ema_G"]) == shapes(PARAMS) and loaded["meta"] == {}
    assert (loaded["state_G"]["step"].shape, loaded["z_latent_anchors"].shape) == ((2,), (2, 2, 4))
    asked = load_checkpoint(tmp_path, template={"params_ema_G": jax_utils.replicate(PARAMS)})
    assert asked["params_ema_G"]["kernel"].shape == (2, 2, 3)


@pytest.mark.parametrize("new_key", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize("place", [lambda keys: keys, jax.pmap(lambda key: key)], ids=["split", "pmapped"])
def test_each_device_gets_its_own_key_back(tmp_path, replicate, new_key, place):
    state, keys = replicate(STATE), place(jax.random.split(new_key(0)))
    path = save_checkpoint(tmp_path, state, state, PARAMS, {}, 7, ANCHORS, rngs={"noise": keys})
    for template in ({}, {"rngs": {"noise": keys}}):
        loaded = load_checkpoint(path, template=template)["rngs"]["noise"]
        assert parallel.has_device_axis(loaded) and loaded.dtype == keys.dtype
        np.testing.assert_array_equal(jax.random.key_data(loaded), jax.random.key_data(keys), strict=True)


def test_keys_for_another_number_of_devices_stay_on_the_host(tmp_path, caplog):
    state, keys = jax.tree.map(lambda leaf: np.stack([leaf] * 3), STATE), np.arange(6, dtype=np.uint32).reshape(3, 2)
    loaded = load_checkpoint(save_checkpoint(tmp_path, state, state, PARAMS, {}, 7, ANCHORS, keys=keys))
    assert loaded["state_G"]["step"].shape == (2,) and (loaded["keys"] == keys).all()
    assert "keys has a row for each of 3 devices" in caplog.text


def test_states_that_differ_between_devices_are_still_refused(tmp_path, replicate):
    state = replicate(STATE)
    drifted = state.replace(params=state.params | {"bias": state.params["bias"] + np.float32([[0], [1]])})
    with pytest.raises(StyleGANError, match="state_D/params/bias have drifted"):
        save_checkpoint(tmp_path, state, drifted, PARAMS, {}, 7, ANCHORS)


def test_another_programs_checkpoints_are_left_alone(tmp_path, listing):
    theirs = {tmp_path / f"ckpt_{name}.pickle": pickle.dumps({"state_G": name}) for name in (1, 5000, "best")}
    for path, content in theirs.items():
        path.write_bytes(content)
    with pytest.raises(InputError, match="another program's"):
        get_latest_checkpoint(tmp_path)
    for step in (10, 20, 30):
        newest = save_checkpoint(tmp_path, STATE, STATE, PARAMS, {}, step, ANCHORS)
    with pytest.raises(InputError, match=r"ckpt_5000\.pickle is another program's"):
        save_checkpoint(tmp_path, STATE, STATE, PARAMS, {}, 5000, ANCHORS)
    assert get_latest_checkpoint(tmp_path) == newest
    assert listing(tmp_path) == [f"ckpt_{name}.pickle" for name in (1, 20, 30, 5000, "best")]
    assert {path: path.read_bytes() for path in theirs} == theirs
