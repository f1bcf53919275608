"""A number that could be a class's name or its index is never silently the wrong one."""

import numpy as np
import pytest

from stylegan import InputError
from stylegan.inference.arguments import checked_labels

FROM_ONE, PADDED, FROM_ZERO, YEARS = ("1", "2", "3"), ("01", "02", "03"), ("0", "1", "2"), ("1990", "2000", "2010")


def index(label, names):
    return checked_labels(label, 2, 3, names, are_vectors=False).argmax(axis=1)[-1]


@pytest.mark.parametrize(
    ("names", "label", "meant"),
    [
        (FROM_ONE, "2", 1),
        (FROM_ONE, 3, 2),  # There is no index 3.
        (PADDED, "02", 1),
        (FROM_ZERO, 2, 2),
        (YEARS, 2000, 1),
        (YEARS, [1990, 2010], 2),
        (YEARS, 1, 1),  # No class is called 1.
    ],
)
def test_a_number_with_one_reading_gets_it(names, label, meant):
    assert index(label, names) == meant


@pytest.mark.parametrize(
    ("names", "label", "choices"),
    [
        (FROM_ONE, 2, "'2' or '3'"),
        (FROM_ONE, np.array([3, 1]), "'1' or '2'"),
        (PADDED, "2", "'02' or '03'"),
        (("2", "cat", "dog"), np.int64(2), "'2' or 'dog'"),
    ],
)
def test_a_number_with_two_readings_is_refused(names, label, choices):
    with pytest.raises(InputError, match=choices):
        index(label, names)
