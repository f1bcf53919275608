"""The training step on the tiny model: its draws, its average, and what it does with bad numbers."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import stylegan
from stylegan import parallel, runtime
from stylegan.gan import updates
from stylegan.gan.initialization import initial_state
from stylegan.gan.losses import mixed_styles, path_length_penalty
from stylegan.gan.recipes.stylegan2 import DISCRIMINATOR, GENERATOR, PATH_LENGTH, R1
from stylegan.gan.step import TrainingStep
from stylegan.networks.compute import FORMULATIONS, Compute
from tests.gan.samples import batch_of, loss_of, random_draws
from tests.reference.recording import error
from tests.tiny import environment, tiny_step

CONFIG, HYPERPARAMETERS = tiny_step()
finish = jax.jit(updates.finish, static_argnums=0)


@pytest.fixture(scope="module")
def start():
    return initial_state(CONFIG, seed=0)


@pytest.fixture(scope="module")
def take_step(start):
    take_step = TrainingStep(CONFIG, HYPERPARAMETERS)
    runtime.compile_ahead(take_step.programs(parallel.replicate(start), batch_of(8)))
    return take_step


def test_a_draw_depends_on_seed_step_phase_and_sample_and_on_nothing_else():
    def z(seed=0, step=0, phase=GENERATOR, samples=(5,)):
        return random_draws(CONFIG, seed, step, phase.id, np.array(samples)).z[-1]

    np.testing.assert_array_equal(z(), z(samples=(0, 3, 5)))
    others = z(), z(seed=1), z(step=1), z(phase=DISCRIMINATOR), z(samples=(6,))
    assert len(np.unique(others)) == 5 * 8


def test_nine_samples_in_ten_are_mixed_at_a_uniform_cutoff():
    draws = random_draws(CONFIG, 0, 0, PATH_LENGTH.id, np.arange(20_000), True)
    np.testing.assert_allclose(np.bincount(draws.cutoff) / 20_000, [0, 0.3, 0.3, 0.3, 0.1], atol=0.01)
    normals = np.stack([x.reshape(20_000, -1)[:, 0] for x in (draws.z, draws.z_mixed, *draws.noise, draws.direction)])
    np.testing.assert_allclose(np.cov(normals), np.eye(6), atol=0.04)


def test_a_second_latent_takes_over_from_the_cutoff(start):
    draws, labels = random_draws(CONFIG, 0, 0, GENERATOR.id, np.arange(2)), np.eye(2)
    params = start.state_G.params
    ws, w = mixed_styles(CONFIG, params, draws._replace(cutoff=np.array([1, 4])), labels)
    first, second = (
        CONFIG.generator.apply({"params": params}, z, labels, method="map") for z in (draws.z, draws.z_mixed)
    )
    np.testing.assert_allclose(ws[0], [first[0, 0], *second[0, 1:]], atol=1e-5)
    np.testing.assert_allclose(ws[1], first[1], atol=1e-5)
    np.testing.assert_allclose(w, first[:, 0], atol=1e-5)


@pytest.mark.parametrize(("images_seen", "kept"), [(0, 0), (160, 0.5), (320, 0.5**0.5), (10**6, 0.5 ** (8 / 2500))])
def test_the_emas_half_life_ramps_up_with_the_images_seen(start, images_seen, kept):
    weights = start.state_G.params
    state = start.replace(images_seen=np.int32(images_seen), params_ema_G=jax.tree.map(lambda w: w + 1, weights))
    average = finish(CONFIG, state).params_ema_G
    difference = average["synthesis"]["b4"]["const"] - weights["synthesis"]["b4"]["const"]
    np.testing.assert_allclose(difference, kept, atol=1e-5)


@pytest.mark.parametrize(
    ("phase", "metrics"),
    [(GENERATOR, ["loss/G"]), (DISCRIMINATOR, ["logits/fake", "logits/real"]), (R1, ["loss/r1"])],
)
def test_the_discriminator_sees_every_image_augmented(start, phase, metrics):
    loss = loss_of(dataclasses.replace(CONFIG, augment_groups=("colour",)), phase)
    plain, augmented = (loss(start.replace(augment={"p": p}))[1] for p in (0.0, 1.0))
    assert all(np.abs(augmented[name] / plain[name] - 1).min() > 1e-4 for name in metrics)


@pytest.mark.parametrize(("logit", "change"), [(50, 0.032), (-50, -0.032)])
def test_p_rises_when_the_discriminator_is_sure_of_the_reals_and_falls_when_it_is_not(start, take_step, logit, change):
    """Both labels map to a projection of ones, so that the last layer's bias sets every logit."""
    params = jax.tree.map(np.copy, start.state_D.params)
    params["mapping"]["fc0"]["weight"][:], params["mapping"]["fc0"]["bias"][:] = 0, 100
    params["b4"]["out"]["bias"][:] = logit
    augment = start.augment | {"p": np.float32(0.5)}
    state = parallel.replicate(start.replace(state_D=start.state_D.replace(params=params), augment=augment))
    history = []
    for step in range(8):
        state = take_step(state, batch_of(8), step)
        history.append(parallel.unreplicate(state.augment["p"]))
    np.testing.assert_allclose(history, 0.5 + change * np.array([0, 0, 0, 1, 1, 1, 1, 2]), atol=1e-6)


def test_a_penalty_that_is_turned_off_forgets_its_skips(start):
    after = finish(dataclasses.replace(CONFIG, pl_weight=0), start.replace(skipped_in_a_row=np.ones(4, np.int32)))
    assert after.skipped_in_a_row.tolist() == [1, 0, 1, 1]


def test_a_lone_bad_gradient_is_skipped_and_counted(start, take_step):
    batch = batch_of(8)
    poisoned = batch._replace(labels=batch.labels.copy())
    poisoned.labels[7] = np.nan  # on the second device only
    state = take_step(parallel.replicate(start), poisoned, 1)
    after = parallel.unreplicate(state)
    assert after.skipped_updates == 1 and after.skipped_in_a_row.tolist() == [0, 0, 1, 0]
    jax.tree.map(np.testing.assert_array_equal, after.state_D, start.state_D)
    assert after.augment["updates"] == 0
    assert after.state_G.step == 1 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))

    after = parallel.unreplicate(take_step(state, batch, 2))
    assert after.skipped_updates == 1 and not after.skipped_in_a_row.any() and after.state_D.step == 1


def test_later_steps_compile_nothing_and_keep_the_replicas_equal(start, take_step, caplog):
    state, batch = take_step(parallel.replicate(start), batch_of(8), 0), batch_of(8)
    donated = state
    with jax.log_compiles():
        for step in range(1, 18):
            state = take_step(state, batch, step)
    assert not caplog.records
    assert donated.w_avg.is_deleted()
    assert take_step.inputs(DISCRIMINATOR, batch)["reals"].dtype == np.uint8
    assert all(np.array_equal(*np.asarray(leaf)) for leaf in jax.tree.leaves(state))


def test_the_host_waits_only_for_the_step_before_so_that_the_devices_always_have_work(monkeypatch):
    take_step, happened = TrainingStep(CONFIG, HYPERPARAMETERS), []

    def update(step, *_):
        happened.append(f"queued {step}")
        return step, step

    take_step._updates, take_step._finish = dict.fromkeys(take_step.intervals, update), lambda step: step + 1
    monkeypatch.setattr(jax, "block_until_ready", lambda step: happened.append(f"waited for {step}"))
    take_step(take_step(1, batch_of(8), 1), batch_of(8), 2)
    assert happened == [*["queued 1"] * 2, "waited for None", *["queued 2"] * 2, "waited for 1"]


@pytest.mark.slow
def test_a_half_batch_that_does_not_divide_among_the_devices_gives_the_same_path_length(start):
    config = dataclasses.replace(CONFIG, batch=6, mbstd_group=3)
    batch, draws = batch_of(6), random_draws(config, 0, 0, PATH_LENGTH.id, np.arange(3), True)
    on_two = parallel.on_devices(lambda *given: updates.gradients(config, PATH_LENGTH, *given))
    take_step = TrainingStep(config, HYPERPARAMETERS)
    gradients, *_ = parallel.unreplicate(
        on_two(parallel.replicate(start), take_step.hyperparameters, take_step.inputs(PATH_LENGTH, batch))
    )

    def on_one(params):
        return path_length_penalty(config, params, draws, batch.fake_labels[:3, 1], 0, np.ones(3))[0].mean()

    expected = jax.jit(jax.vmap(lambda _: jax.grad(on_one)(start.state_G.params), axis_name=parallel.AXIS))(np.zeros(1))
    assert error(ravel_pytree(gradients)[0], ravel_pytree(expected)[0]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float16"), ("tpu", "bfloat16")])
def test_the_step_lowers_for_accelerators(platform, precision):
    config = dataclasses.replace(CONFIG, compute=Compute(FORMULATIONS["mixed"], precision, remat=True), micro_batch=2)
    state = parallel.replicate(initial_state(config, seed=0))
    for program, arguments in TrainingStep(config, HYPERPARAMETERS).programs(state, batch_of(8))[:-1]:
        text = jax.export.export(jax.jit(program), platforms=[platform])(*arguments).mlir_module()
        assert "stablehlo.convolution" in text and "all_reduce" in text and "precision HIGH>" in text
        assert {"float16": "xf16>", "bfloat16": "xbf16>"}[precision] in text


@pytest.mark.parametrize(
    ("groups", "cores", "devices"), [(8, 2, 2), (8, 6, 4), (8, 12, 8), (3, 2, 1), (6, 4, 3), (1, 64, 1)]
)
def test_the_automatic_cpu_devices_hold_whole_groups(groups, cores, devices):
    assert runtime.cpu_devices(groups, cores) == devices


def test_running_out_of_memory_is_explained():
    with (
        pytest.raises(stylegan.StyleGANError, match=r"Out of memory\. Try less"),
        runtime.explaining_out_of_memory("Try less."),
    ):
        jax.numpy.zeros(2**60, np.uint8).block_until_ready()


def test_the_deterministic_switch_is_a_flag_that_xla_accepts_and_keeps_timed_kernels_out():
    script = (
        "from stylegan.runtime import *; start(1, deterministic=True); jax.devices();"
        "print(os.getenv('XLA_FLAGS'), jax.config.jax_persistent_cache_enable_xla_caches)"
    )
    result = subprocess.run([sys.executable, "-c", script], env=environment(1), capture_output=True, text=True)
    assert result.returncode == 0 and "--xla_gpu_deterministic_ops=true none" in result.stdout
