"""A generator whose labels are vectors is sampled with labels that it has seen."""

import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import Checkpointer
from stylegan.interop.exporting import export_network

REAL = np.array([[0.5, -2], [3, 0.25], [1, 1]], np.float32)


@pytest.fixture
def save(trained, tmp_path):
    def save_with(**entries):
        kept = {name: trained.saved[name] for name in ("architecture", "params_ema_G", "w_avg", "noise_const")}
        with Checkpointer(tmp_path / "network") as checkpointer:
            checkpointer.save(0, kept | {"dataset": {"class_names": [], "vector_names": ["cat", "dog"]}} | entries)
        return tmp_path / "network"

    return save_with


def test_a_seed_takes_a_real_label_from_a_checkpoint_and_from_its_export(save, trained, caplog):
    network = save(label_sample=REAL)
    for path in network, export_network(network, "safetensors", "a.safetensors"):
        np.testing.assert_array_equal(stylegan.load(path).w([0, 5]), trained.generator.w([0, 5], label=REAL[[0, 2]]))
    assert not caplog.text


def test_several_names_set_several_numbers(save, trained):
    np.testing.assert_array_equal(
        stylegan.load(save()).w([0], label="cat|Dog"), trained.generator.w([0], label=[1.0, 1.0])
    )


def test_one_hot_vectors_stand_in_only_with_a_warning(save, trained, caplog):
    generator = stylegan.load(save())
    for seed in 0, 1:
        np.testing.assert_array_equal(generator.w([seed]), trained.generator.w([seed]))
    assert caplog.text.count("keeps no real ones") == 1


def test_whole_numbers_are_a_vector_and_a_saved_edit_keeps_the_real_labels(save, trained):
    generator = stylegan.load(save(label_sample=REAL))
    again = stylegan.load(generator.with_params(generator.params).save("a.safetensors"))
    np.testing.assert_array_equal(again.w([0, 5]), generator.w([0, 5]))
    np.testing.assert_array_equal(again.w([0, 5], label=[1, 0]), trained.generator.w([0, 5], label="daisy"))
