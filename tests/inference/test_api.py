"""What `stylegan.load` returns. A seed always means the same image, by whichever way it is reached."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import stylegan
from stylegan import parallel
from stylegan.inference.generator import model_of
from stylegan.inference.sampler import Sampler
from stylegan.networks.compute import Compute
from stylegan.networks.generator import EMA_ENTRIES
from tests.inference.pixels import distance


@pytest.fixture
def generator(trained):
    return trained.generator


def test_images_are_the_averaged_generator_on_each_seeds_latent(network):
    pixels = network.generator.images([85, 4])
    assert pixels.dtype == np.uint8 and pixels.shape == (2, *network.generator.image_shape)
    assert distance(pixels, network.direct_pixels(network.direct_w([85, 4]))) <= 1


def test_the_weights_are_the_averaged_ones(trained):
    def same(a, b):
        return jax.tree.all(jax.tree.map(np.array_equal, a, b))

    params = trained.generator.params["params_ema_G"]
    assert same(params, trained.saved["params_ema_G"]) and not same(params, trained.saved["state_G"]["params"])


def test_the_steps_from_seed_to_image_can_be_taken_one_by_one(generator):
    z = generator.z([85, 4])
    np.testing.assert_array_equal(z[0], np.random.RandomState(85).randn(8).astype(np.float32))
    w = generator.map(z, label="rose", trunc=0.5)
    np.testing.assert_array_equal(w, generator.w([85, 4], label="rose", trunc=0.5))
    assert w.shape == (2, generator.num_styles, generator.w_dim)
    assert distance(generator.synthesise(w), generator.images([85, 4], label="rose", trunc=0.5)) == 0


def test_the_trainers_sampler_gives_the_same_images(trained, generator):
    sampler = Sampler(trained.architecture, Compute.for_device())
    weights = parallel.replicate({name: trained.saved[name] for name in EMA_ENTRIES})
    pixels = sampler(weights, generator.z(range(40)), np.eye(2)[np.arange(40) % 2], 0.5)
    assert distance(pixels, generator.images(range(40), trunc=0.5)) <= 1


@pytest.mark.parametrize("noise_mode", ["const", "random", "none"])
def test_a_seed_does_not_depend_on_the_other_seeds(generator, noise_mode):
    among_others = generator.images(range(300), noise_mode=noise_mode)
    assert distance(generator.images([85, 299], noise_mode=noise_mode), among_others[[85, 299]]) <= 1
    assert distance(among_others[85], among_others[83]) > 1


def test_the_noise_modes_differ(generator):
    const, random, none = (generator.images(range(8), noise_mode=mode) for mode in ("const", "random", "none"))
    assert min(distance(const, random), distance(const, none), distance(random, none)) > 0


def test_a_class_is_a_name_a_number_a_vector_or_the_seed_modulo_the_classes(generator):
    assert generator.class_names == ("daisy", "rose")
    for label in ("rose", "Rose", 1, "1", np.int64(1), jnp.array(1), [0, 1], "0,1", np.array([[0, 1]])):
        assert distance(generator.images([3], label=label), generator.images([3])) == 0
    assert distance(generator.images([3], label="daisy"), generator.images([3])) > 1


def test_each_image_can_have_a_label_vector_of_its_own(trained):
    vectors = np.random.RandomState(0).rand(300, 2)
    expected = trained.direct_pixels(trained.direct_w([0, 299], vectors[[0, 299]]))
    assert distance(trained.generator.images(range(300), label=vectors)[[0, 299]], expected) <= 1


def test_each_image_can_have_a_class_of_its_own(generator):
    expected = np.concatenate([generator.images([0], label="rose"), generator.images([1], label="daisy")])
    for label in (["rose", "daisy"], [1, 0], ("Rose", 0), np.array([1, 0]), jnp.array([1, 0]), range(1, -1, -1)):
        assert distance(generator.images([0, 1], label=label), expected) == 0
    assert distance(generator.images([0, 1], label=[1.0, 0.0]), generator.images([0, 1], label="daisy")) == 0


def test_ten_integers_are_the_demos_ten_classes_and_not_one_vector(caplog):
    demo = stylegan.load("demo")
    np.testing.assert_array_equal(demo.w(range(10), label=np.arange(10)), demo.w(range(10), label=np.eye(10)))
    np.testing.assert_array_equal(demo.w([0, 1], label=["bag", "sneaker"]), demo.w([0, 1], label=np.eye(10)[[8, 7]]))
    assert not caplog.text
    demo.w(range(5), label=np.arange(10))
    assert "read as one vector" in caplog.text


def test_whole_numbers_that_are_no_classes_stay_a_vector(networks):
    generator = networks["RGBA rectangle, label vectors"].generator
    np.testing.assert_array_equal(generator.w(range(3), label=[40, 0, 1]), generator.w(range(3), label=[40.0, 0, 1]))


def test_a_cutoff_leaves_the_finer_styles_alone(generator):
    w = generator.w([1, 2], trunc=0.25, trunc_cutoff=3)
    np.testing.assert_array_equal(w[:, :3], generator.w([1, 2], trunc=0.25)[:, :3])
    np.testing.assert_array_equal(w[:, 3:], generator.w([1, 2])[:, 3:])
    assert distance(generator.images([1, 2], trunc=0.25, trunc_cutoff=3), generator.synthesise(w)) == 0


def test_truncation_moves_toward_the_average_of_all_classes(trained, generator):
    expected = 0.25 * trained.direct_w([1, 2]) + 0.75 * trained.saved["w_avg"]
    np.testing.assert_allclose(generator.w([1, 2], trunc=0.25), expected, atol=1e-5)
    assert distance(*generator.images([1, 2], trunc=0)) <= 1


def test_truncation_can_move_toward_each_class_s_own_mean(generator):
    centres = generator.w([0, 1, 2], trunc=0, class_mean=True)
    for label in (0, 1):
        w = generator.w(range(1000), label=label)
        assert (np.abs(centres[label] - w.mean(axis=0)) < 0.15 * w.std(axis=0)).all()
    np.testing.assert_array_equal(centres[0], centres[2])
    assert np.abs(centres[0] - centres[1]).max() > 0.1
    halfway = (centres + generator.w([0, 1, 2])) / 2
    assert distance(generator.images([0, 1, 2], trunc=0.5, class_mean=True), generator.synthesise(halfway)) <= 1


def test_without_classes_the_class_mean_is_the_average(networks):
    generator = networks["grey, no labels"].generator
    np.testing.assert_array_equal(generator.w([1], trunc=0.5, class_mean=True), generator.w([1], trunc=0.5))


@pytest.mark.parametrize("kind", ["RGB, classes", "grey, no labels"])
def test_apply_under_jit_gives_the_images(networks, kind):
    network = networks[kind]
    generator = stylegan.load(network.path)
    labels = np.eye(generator.label_dim)[[0, 0]] if generator.label_dim else None
    images = jax.jit(lambda z, trunc: generator.apply(generator.params, z, labels, trunc=trunc))(
        generator.z([0, 6]), 0.5
    )
    assert (
        distance(np.clip(127.5 * images + 128, 0, 255).astype(np.uint8), network.generator.images([0, 6], trunc=0.5))
        <= 1
    )
    assert all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(generator.params))  # No tracer is kept.


@pytest.mark.slow
def test_apply_has_the_gradient_that_differences_give(generator):
    def brightness(params, z):
        return generator.apply(params, z, np.eye(2)[:1]).mean()

    evaluate = jax.jit(jax.value_and_grad(brightness, argnums=(0, 1)))
    z = generator.z([3])
    _, (by_params, by_z) = evaluate(generator.params, z)
    step = 1e-3 * by_z / np.linalg.norm(by_z)
    above, below = (evaluate(generator.params, z + sign * np.asarray(step))[0] for sign in (1, -1))
    np.testing.assert_allclose((above - below) / 2e-3, np.linalg.norm(by_z), rtol=0.02)
    np.testing.assert_allclose(by_params["params_ema_G"]["synthesis"]["b8"]["torgb"]["bias"], 1 / 3, rtol=1e-5)


def test_apply_map_is_a_differentiable_map(generator):
    z, labels = generator.z([3]), np.eye(2)[:1]
    w, slope = jax.jit(
        lambda z: jax.jvp(
            lambda z: generator.apply_map(generator.params, z, labels, trunc=0.5), [z], [jnp.ones_like(z)]
        )
    )(z)
    np.testing.assert_allclose(w, generator.map(z, label=0, trunc=0.5), atol=1e-5)
    above, below = (generator.map(z + step, label=0, trunc=0.5) for step in (1e-3, -1e-3))
    np.testing.assert_allclose(slope, (above - below) / 2e-3, atol=5e-3)


MISTAKES = {
    "such as [85] or range(8)": lambda g: g.images(8),
    "The seeds are '0-7'": lambda g: g.images("0-7"),
    "There are no seeds": lambda g: g.images([]),
    "1.5 is not a seed": lambda g: g.images([1.5]),
    "-1 is not a seed": lambda g: g.z([-1]),
    "An array of shape [8] is not a seed": lambda g: g.images(g.z([1])),
    "The truncation is 'low'": lambda g: g.batches([1], trunc="low"),
    "not a noise mode": lambda g: g.batches([1], noise_mode="fixed"),
    "There is no class -1": lambda g: g.batches([1], label=-1),
    "There is no class 0.5": lambda g: g.images([1], label=0.5),
    "a vector of 2 numbers": lambda g: g.images([1], label=[0, 1, 0]),
    "A label vector must be": lambda g: g.images([1, 2], label=[0.5, None]),
    "The label has 2 items for 3 image(s)": lambda g: g.images([1, 2, 3], label=["rose", "daisy"]),
    "There is no class tulip": lambda g: g.images([1, 2], label=["rose", "tulip"]),
    "There is no class 2": lambda g: g.images([1, 2], label=[1, 2]),
    "The truncation cutoff is -1": lambda g: g.batches([1], trunc_cutoff=-1),
    "k is 9. Give a whole number from 1 to 8": lambda g: g.directions(9),
    "The direction is 8": lambda g: g.edit(g.w([1]), 8, 1),
    "The direction has the shape [3, 8], but this generator needs [8] or [4, 8]": lambda g: g.edit(
        g.w([1]), np.ones((3, 8)), 1
    ),
    "use apply_map": lambda g: jax.grad(lambda z: g.map(z, label=0).sum())(g.z([1])),
    "all zeros": lambda g: g.edit(g.w([1]), np.zeros(8), 1),
    "There is no style 4": lambda g: g.edit(g.w([1]), 0, 1, styles=range(10**12)),
    "3 amounts for 2 rows": lambda g: g.edit(g.w([1, 2]), 0, [1, 2, 3]),
    "The params lack noise_const/0": lambda g: g.with_params(g.params["params_ema_G"]),
    "The params have extra": lambda g: g.with_params(g.params | {"extra": 1}),
    "w_avg has the shape [3], not [8]": lambda g: g.with_params(g.params | {"w_avg": np.zeros(3)}),
    "The image is float64": lambda g: g.project(np.zeros((8, 8, 3)), features=None),
    "The number of steps is 0": lambda g: g.project(g.images([1]), num_steps=0),
    "not a space": lambda g: g.project(g.images([1]), space="z"),
    "vgg is not a feature network": lambda g: g.project(g.images([1]), features="vgg"),
    "Give a label": lambda g: g.map(g.z([1])),
    "z has the shape [8], but this generator needs [N, 8]": lambda g: g.map(g.z([1])[0], label=0),
    "w has the shape [1, 8], but this generator needs [N, 4, 8]": lambda g: g.synthesise(g.z([1])),
    "finite numbers": lambda g: g.synthesise(np.full((1, 4, 8), np.nan)),
    "labels must be vectors of the shape [1, 2]": lambda g: g.apply(g.params, g.z([1])),
    "needs [N, 4, 8]": lambda g: g.apply_w(g.params, g.z([1])),
    "Give a path": lambda g: stylegan.load(None),
    "not a precision": lambda g: stylegan.load("run", precision="half"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_argument_is_explained(generator, message):
    with pytest.raises(stylegan.InputError, match=re.escape(message)):
        MISTAKES[message](generator)


def test_a_generator_without_labels_refuses_a_class(networks):
    with pytest.raises(stylegan.InputError, match="trained without labels"):
        networks["grey, no labels"].generator.images([1], label=0)


def test_one_image_alone_is_that_of_a_batch(generator):
    assert distance(model_of(generator).synthesise_one(generator.w([85])), generator.images([85])[0]) <= 1
