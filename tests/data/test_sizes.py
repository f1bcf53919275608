from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylegan.config.data import DataConfig
from stylegan.config.sizes import base_grid, is_valid_size, parse_size


@pytest.mark.parametrize(
    ("size", "grid"),
    [(4 << k, (4, 4, k)) for k in range(1, 9)]
    + [("64x32", (8, 4, 3)), ("32x64", (4, 8, 3)), ("640x384", (5, 3, 7)), ("1024x768", (4, 3, 8))]
    + [("1024x576", (16, 9, 6)), ("256x64", (8, 2, 5)), (48, (6, 6, 3)), (" 16 × 8 ", (8, 4, 1))],
)
def test_the_grid_that_checkpoints_depend_on_never_changes(size, grid):
    assert base_grid(*parse_size(size)) == grid


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_a_size_is_a_doubled_grid_or_is_refused_with_valid_ones(width, height):
    if is_valid_size(width, height):
        grid_width, grid_height, doublings = base_grid(width, height)
        assert (grid_width << doublings, grid_height << doublings) == (width, height)
    else:
        with pytest.raises(ValueError, match="nearest valid sizes are") as refusal:
            parse_size(f"{width}x{height}")
        for offered in str(refusal.value).split("are ")[-1].rstrip(".").split(", "):
            assert is_valid_size(*parse_size(offered))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resolution": 100}, "64, 96, 112, 128"),
        ({"resolution": "640x480"}, "640x448, 640x512"),
        ({"resolution": "1920x1080"}, "sizes are 1024x576,"),
        ({"resolution": "1080x1920"}, "sizes are 576x1024,"),
        ({"resolution": "big"}, "not a size"),
        ({"background": "whte"}, "not an opaque colour"),
        ({"background": "#ffffff00"}, "not an opaque colour"),
        ({"path": " "}, "path is empty"),
    ],
)
def test_a_bad_key_says_what_would_work(keys, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        DataConfig(**{"path": "photos"} | keys)


def test_equal_settings_have_one_spelling():
    typed = DataConfig(path="~/photos", resolution="64X64")
    assert typed == DataConfig(path=str(Path.home() / "photos"), resolution=64)
