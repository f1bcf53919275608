"""A trained network, and untrained ones of the other kinds, each saved as a checkpoint."""

import functools

import jax
import numpy as np
import pytest

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.cli import main
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.generator import Generator
from tests.inference.untrained import TRAINED, save_untrained

UNTRAINED = {
    "grey, no labels": {"channels": 1, "label_dim": 0},
    "RGBA rectangle, label vectors": {"width": 12, "channels": 4, "label_dim": 3},
}


class Network:
    def __init__(self, path):
        self.path, self.saved, self.generator = path, read_checkpoint(path), stylegan.load(path)
        self.architecture = Architecture(**self.saved["architecture"])
        self._module = Generator(self.architecture, Compute(Convolutions()))
        self._synthesise = jax.jit(functools.partial(self._module.apply, method="synthesise"))

    def run(self, command, *flags):
        return main([command, "--network", str(self.path), *map(str, flags)])

    def direct_w(self, seeds, labels=None):
        """From the Flax module alone, as is `direct_pixels`."""
        z = np.stack([np.random.RandomState(seed).randn(self.architecture.z_dim) for seed in seeds])
        if labels is None:
            count = self.architecture.label_dim
            labels = np.eye(count)[np.array(seeds) % count] if count else z[:, :0]
        apply = jax.jit(functools.partial(self._module.apply, method="map"))
        return np.array(apply({"params": self.saved["params_ema_G"]}, z, np.asarray(labels)))

    def direct_pixels(self, w):
        variables, noise = {"params": self.saved["params_ema_G"]}, self.saved["noise_const"]
        images = np.concatenate([self._synthesise(variables, row[None], noise) for row in w])
        return np.clip(127.5 * images + 128, 0, 255).astype(np.uint8)


@pytest.fixture(scope="session")
def trained(shared_cache):
    return Network(TRAINED)


@pytest.fixture(scope="session")
def networks(trained, tmp_path_factory):
    others = {kind: save_untrained(tmp_path_factory.mktemp("network"), **fields) for kind, fields in UNTRAINED.items()}
    return {"RGB, classes": trained} | {kind: Network(path) for kind, path in others.items()}


@pytest.fixture(params=["RGB, classes", *UNTRAINED])
def network(request, networks):
    """Each kind in turn."""
    return networks[request.param]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
