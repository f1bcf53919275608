"""flaxmodels' checkpoints, beyond the pixels and logits that test_peers.py holds them to."""

import dill
import jax
import numpy as np
import optax
import pytest

from stylegan.interop import read_network
from tests.interop.samples import FEW_SHOT, FLAXMODELS, Call, assert_identical, dump_calls, load_objects


@pytest.fixture
def saved():
    return load_objects(FLAXMODELS)


def test_the_optimisers_come_too(saved):
    found, theirs = read_network(FLAXMODELS), saved["state_G"].state["opt_state"][0].nu
    assert (found["step"], found["state_G"]["step"], found["state_D"]["opt_state"][0]["count"]) == (40, 52, 44)
    ours, up = found["state_G"]["opt_state"][0]["nu"], theirs["synthesis"]["SynthesisBlock_1"]["SynthesisLayer_0"]
    np.testing.assert_array_equal(ours["synthesis"]["b8"]["conv0"]["weight"], np.asarray(up["weight"])[::-1, ::-1])
    np.testing.assert_array_equal(ours["synthesis"]["b8"]["conv0"]["affine"]["bias"], up["LinearLayer_0"]["bias"])
    # Our embedding is a hundredth of theirs, so its gradients are a hundred times as large.
    embedding = np.asarray(theirs["mapping"]["LinearLayer_0"]["weight"])
    np.testing.assert_allclose(ours["mapping"]["embed"]["weight"], 100**2 * embedding, rtol=1e-6)


def test_the_mean_path_length_is_put_on_our_scale(saved, path):
    saved["config"].batch_size = 2
    assert read_network(dump_calls(saved, path))["pl_mean"] == pytest.approx(0.5 * np.sqrt(2 / 8))


def test_a_few_shot_file_has_its_anchors_and_the_step_of_its_name(tmp_path):
    saved = load_objects(FEW_SHOT)
    saved["params_D"] = saved["params_D"].unfreeze()
    saved["params_D"]["params"]["DiscriminatorBlock_0"]["Out_0"] = {"kernel": np.ones((3, 3, 8, 1), np.float32)}
    found = read_network(dump_calls(saved, tmp_path / "ckpt_1500.pickle"))
    assert found["step"] == 1500
    np.testing.assert_array_equal(found["z_latent_anchors"], saved["z_latent_anchors"])
    assert_identical(found["state_D"], read_network(FEW_SHOT)["state_D"])


@pytest.mark.parametrize(("scale", "precision"), [(None, "float32"), (Call("flax.optim.DynamicScale", ()), "float16")])
def test_mixed_precision_counts_only_where_it_took_effect(saved, path, scale, precision):
    saved["config"].mixed_precision, saved["state_G"].state["dynamic_scale_main"] = True, scale
    assert read_network(dump_calls(saved, path))["config"]["train"]["precision"] == precision


def test_a_real_state_holds_bytecode_which_is_passed_over(saved, path):
    saved["state_G"].state["tx"] = optax.adam(0.002)
    assert b"_create_code" in dump_calls(saved, path, 5, dill.Pickler).read_bytes()
    assert_identical(read_network(path), read_network(FLAXMODELS))


def test_earlier_libraries_wrote_plain_arrays_and_another_frozen_dict(saved, path):
    variables = jax.tree.map(np.asarray, saved["params_ema_G"].unfreeze())
    saved["params_ema_G"] = Call("flax.core.frozen_dict.FrozenDict", (), (None, {"_dict": variables, "_hash": None}))
    assert_identical(read_network(dump_calls(saved, path, 5)), read_network(FLAXMODELS))
