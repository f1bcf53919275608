"""Which image sizes the networks can make: a small grid, doubled a number of times.

The grid fixes the shapes of the weights, so saved checkpoints depend on `base_grid` never changing its answers.
"""

import math
import re

_MIN_SIDE = 8
_MAX_PIXELS = 1024 * 1024
_MIN_GRID_CELLS = 12  # Stops squares at 4×4, and still lets 4:3 pictures start from 4×3.
_MIN_GRID_SIDE = 2
_MAX_GRID = (16, 9)  # The longer and the shorter side.
_SAME_SHAPE = 0.01  # Of the aspect ratio, so that 1366x768 counts as 16:9.


def parse_size(value: int | str) -> tuple[int, int]:
    """The width and height meant by `256` or `"64x32"`. Raises ValueError unless the networks can make that size."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*(?:[x×]\s*(\d{1,6})\s*)?", str(value), re.IGNORECASE)
    if not match:
        raise ValueError(f"{value!r} is not a size. Give one number, as in 256, or width by height, as in 64x32.")
    width, height = int(match[1]), int(match[2] or match[1])
    base_grid(width, height)
    return width, height


def format_size(width: int, height: int) -> int | str:
    """Format an image size as a config spells it: `256` for a square, and otherwise as in `"64x32"`."""
    return width if width == height else f"{width}x{height}"


def is_valid_size(width: int, height: int) -> bool:
    """Whether the networks can make images of this size."""
    if min(width, height) < _MIN_SIDE or width * height > _MAX_PIXELS:
        return False
    *grid, doublings = _halved(width, height)
    return doublings >= 1 and max(grid) <= _MAX_GRID[0] and min(grid) <= _MAX_GRID[1]


def base_grid(width: int, height: int) -> tuple[int, int, int]:
    """The generator's first grid and how often it is doubled: (grid width, grid height, doublings).

    >>> base_grid(256, 256), base_grid(64, 32), base_grid(640, 384)
    ((4, 4, 6), (8, 4, 3), (5, 3, 7))
    """
    if not is_valid_size(width, height):
        nearest = ", ".join(str(format_size(*size)) for size in _nearest_sizes(width, height))
        raise ValueError(
            f"The networks cannot make {width}x{height} images: a size is a small grid, such as 4x4 or 5x3, "
            f"doubled one or more times, from 8x8 up to the area of 1024x1024. The nearest valid sizes are {nearest}."
        )
    return _halved(width, height)


def _halved(width: int, height: int) -> tuple[int, int, int]:
    doublings = 0
    while width % 2 == height % 2 == 0:
        if width * height // 4 < _MIN_GRID_CELLS or min(width, height) // 2 < _MIN_GRID_SIDE:
            break
        width, height, doublings = width // 2, height // 2, doublings + 1
    return width, height, doublings


def _nearest_sizes(width: int, height: int) -> list[tuple[int, int]]:
    """A few valid image sizes near this one, for an error message. One of the same aspect ratio comes first.

    For a square they are all squares, with the usual powers of two on either side.
    """

    def distance(size: tuple[int, int]) -> tuple[float, tuple[int, int]]:
        return math.hypot(math.log(size[0] / max(width, 1)), math.log(size[1] / max(height, 1))), size

    sides = range(_MIN_GRID_SIDE, _MAX_GRID[0] + 1)
    sizes = {(a << k, b << k) for a in sides for b in sides for k in range(1, 9)}
    ranked = sorted((size for size in sizes if is_valid_size(*size)), key=distance)
    if width != height:
        same_shape = [(w, h) for w, h in ranked if math.isclose(w * height, h * width, rel_tol=_SAME_SHAPE)]
        return list(dict.fromkeys(same_shape[:1] + sorted(ranked[:3])))
    squares = [size for size in ranked if size[0] == size[1]]
    powers_of_two = [size for size in squares if size[0].bit_count() == 1]
    return sorted({*squares[:2], *powers_of_two[:2]})
