"""A transparent fake is judged by what shows of it."""

import jax
import numpy as np

from stylegan.gan.recipes.fast.transparency import clipped, premultiplied


def test_an_overshooting_background_of_any_colour_is_the_real_one():
    fake = np.float32([[0.3, -2, 0.9, -1.4], [0.5, 0, 3, 1.2], [1, 0, -1, 0]])
    np.testing.assert_allclose(premultiplied(clipped(fake)), [[-1, -1, -1, -1], [0.5, 0, 1, 1], [0, -0.5, -1, 0]])


def test_a_clipped_value_can_come_back_but_is_not_pushed_further():
    values, slopes = np.float32([2, 2, -2, -2, 0.5, 0.5]), np.float32([1, -1, 1, -1, 1, -1])
    assert jax.grad(lambda x: clipped(x) @ slopes)(values).tolist() == [1, 0, 0, -1, 1, -1]
