from pathlib import Path

import numpy as np
import pytest

from stylegan.metrics import load_features


@pytest.fixture(scope="session")
def peers():
    """What other implementations gave for the inputs in seeded.py. The README says how."""
    with np.load(Path(__file__).with_name("peers.npz")) as file:
        return dict(file)


@pytest.fixture(scope="session")
def dinov2():
    return load_features("dinov2-small")
