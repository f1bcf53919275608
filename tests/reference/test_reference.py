"""The mathematics is NVIDIA's: outputs, losses, gradients and whole steps match a recording of their implementation."""

import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from stylegan import parallel, runtime
from stylegan.gan import updates
from stylegan.gan.recipes.stylegan2 import DISCRIMINATOR, GENERATOR, PATH_LENGTH, R1
from stylegan.gan.step import TrainingStep
from stylegan.networks import discriminator, layers
from stylegan.networks.accelerator_convolution import AcceleratorConvolutions
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.cpu_convolution import CpuConvolutions
from stylegan.networks.mapping import truncate
from tests.reference.recording import Recording, error
from tests.tiny import slow

# The recorded networks are narrow, so `wide=0` is what sends them through the matrix forms.
PATHS = {"cpu": CpuConvolutions(wide=0), "lax": Convolutions()}
# Their layers have 4 to 12 channels, so some fold the filter and some do not.
PATHS["accelerator"] = AcceleratorConvolutions(wide=12)
PHASES = {
    GENERATOR: ("Gmain", "loss/G"),
    PATH_LENGTH: ("Greg", "loss/pl"),
    DISCRIMINATOR: ("Dmain", "loss/D"),
    R1: ("Dreg", "loss/r1"),
}
recorded = functools.cache(Recording)


@pytest.fixture
def exact_products():
    """For a test that calls the networks itself, since a GPU would use TF32."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["rgb32", "grey16_conditional"])
def test_outputs(name, path, exact_products):
    recording = recorded(name)
    config, order = recording.config(Compute(PATHS[path])), recording.order
    variables_G, variables_D = ({"params": recording.parameters(prefix)} for prefix in ("G/", "D/"))
    synthesise = jax.jit(functools.partial(config.generator.apply, method="synthesise"))
    no_noise = [np.zeros_like(noise) for noise in recording.noise]

    ws = config.generator.apply(variables_G, recording["in/z"], recording.labels, method="map")
    logits = jax.jit(config.discriminator.apply)(
        variables_D, recording.images("in/real")[order], recording.labels[order]
    )
    mixed = synthesise(variables_G, recording["in/ws_mixed"], recording.noise)

    assert error(ws, recording["out/ws"]) < 1e-5
    assert error(truncate(ws, recording["G/mapping.w_avg"], 0.7, 4), recording["out/ws_psi0.7_cutoff4"]) < 1e-5
    assert error(synthesise(variables_G, ws, recording.noise), recording.images("out/image_const")) < 1e-5
    assert error(synthesise(variables_G, ws, no_noise), recording.images("out/image_none")) < 1e-5
    assert error(mixed, recording.images("out/image_mixed")) < 1e-5
    assert error(logits, recording["out/logits_real"][order]) < 1e-5


def phase_results(recording, config, phases):
    """Each phase's gradient as one vector, the recorded one, and its means."""
    draw = recording.draw(np.broadcast_to(recording["in/z"], (1, 3, *recording["in/z"].shape)))
    state = parallel.replicate(recording.state(config).replace(pl_mean=recording["in/pl_mean"].astype(np.float32)))
    take_step = TrainingStep(config, recording.hyperparameters)
    programs = [
        (
            parallel.on_devices(functools.partial(updates.gradients, config, phase, draw=draw)),
            (state, take_step.hyperparameters, take_step.inputs(phase, recording.batch())),
        )
        for phase in phases
    ]
    runtime.compile_ahead(programs)
    for phase, (program, arguments) in zip(phases, programs, strict=True):
        gradients, means, _ = parallel.unreplicate(program(*arguments))
        expected = {phase.network: recording.parameters(f"{PHASES[phase][0]}/grad/")}
        assert jax.tree.structure(gradients) == jax.tree.structure(expected)
        yield phase, ravel_pytree(gradients)[0], ravel_pytree(expected)[0], means


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("rgb32", "cpu"),
        slow("grey16_conditional", "cpu"),
        slow("rgb32", "accelerator"),
        slow("grey16_conditional", "accelerator"),
        slow("grey16_conditional", "lax"),
    ],
)
def test_each_phase_has_the_recorded_loss_and_gradient(name, path):
    recording = recorded(name)
    for phase, gradient, expected, means in phase_results(recording, recording.config(Compute(PATHS[path])), PHASES):
        key, statistic = PHASES[phase]
        assert error(means[statistic], recording[f"{key}/loss"]) < 1e-4, key
        assert error(gradient, expected) < 1e-4, key
        if phase == PATH_LENGTH:
            before = recording["in/pl_mean"]
            assert error(before + 0.01 * (means["length"] - before), recording["Greg/pl_mean"]) < 1e-4


@pytest.mark.slow
def test_accumulation_and_remat_leave_the_gradients_as_they_were():
    """One sample at a time on each of two devices, so every group of two is also split between the devices."""
    recording = recorded("grey16_conditional")
    config = recording.config(Compute(PATHS["cpu"], remat=True), micro_batch=1)
    phases = [GENERATOR, DISCRIMINATOR, R1]
    for phase, gradient, expected, means in phase_results(recording, config, phases):
        key, statistic = PHASES[phase]
        assert error(means[statistic], recording[f"{key}/loss"]) < 1e-4, key
        assert error(gradient, expected) < 1e-4, key


@pytest.mark.slow
def test_half_precision_gives_the_gradients_to_its_own_rounding(monkeypatch):
    """With a smooth activation: in networks so narrow, one ReLU that rounds across 0 moves a gradient by a quarter."""
    for module in (layers, discriminator):
        monkeypatch.setattr(module, "activate", lambda x, clamp=None: x + jax.numpy.tanh(x) / 2)
    recording = recorded("grey16_conditional")

    def gradients(precision):
        results = phase_results(recording, recording.config(Compute(PATHS["accelerator"], precision)), PHASES)
        return [gradient for _, gradient, _, _ in results]

    exact = gradients("float32")
    for precision, epsilon in [("bfloat16", 2**-8), ("float16", 2**-11)]:
        for phase, gradient, expected in zip(PHASES, gradients(precision), exact, strict=True):
            assert gradient.dtype == np.float32
            assert 1e-4 < error(gradient, expected) < 16 * epsilon, (precision, phase)


@pytest.mark.slow
@pytest.mark.optimised
def test_scaling_the_styles_for_float16_leaves_the_gradient_finite():
    recording = recorded("rgb32")
    config = recording.config(Compute(PATHS["accelerator"], "float16"))
    [(_, gradient, _, means)] = phase_results(recording, config, [GENERATOR])
    assert np.isfinite(gradient).all() and error(means["loss/G"], recording["Gmain/loss"]) < 2**-11


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("grey16_conditional", marks=pytest.mark.optimised), "rgb32"])
def test_seventeen_steps_of_the_trainer(name):
    """With the convolutions that the trainer picks for these layers.

    A run is chaotic: one leaky ReLU that rounds to the other side can grow past the tolerance within ten steps. So
    if only this test fails, compare the first steps' losses, which agree to 1e-6.
    """
    recording = recorded(name)
    config = recording.config(Compute.for_device())
    take_step = TrainingStep(config, recording.hyperparameters, recording.draw(recording["run/z"]))
    state, losses = parallel.replicate(recording.state(config)), []
    runtime.compile_ahead(take_step.programs(state, recording.batch()))
    for step in range(17):
        state = take_step(state, recording.batch(), step)
        losses.append([parallel.unreplicate(state.statistics[statistic]) for _, statistic in PHASES.values()])

    state = parallel.unreplicate(state)
    for actual, expected in zip(np.transpose(losses), recording["run/losses"].T, strict=True):
        ran = ~np.isnan(expected)
        assert error(actual[ran], expected[ran]) < 1e-3
    with config.compute.product_precision():
        image = jax.jit(config.generator.apply)(
            {"params": state.params_ema_G}, recording["in/z"], recording.labels, state.noise_const
        )
    assert error(image, recording.images("run/ema_image")) < 1e-3
    assert error(state.pl_mean, recording["run/pl_mean"]) < 1e-3
    assert error(state.w_avg, recording["run/w_avg"]) < 1e-3
