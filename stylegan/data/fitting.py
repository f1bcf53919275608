"""Fitting an image to the training size by cropping, padding or stretching, and laying it on a background."""

from PIL import Image, ImageColor, ImageOps

from stylegan.config.data import Fit
from stylegan.data.pixel_art import at_own_grid


def resized(
    image: Image.Image, size: tuple[int, int], fit: Fit, method: Image.Resampling = Image.Resampling.LANCZOS
) -> tuple[Image.Image, bool]:
    """Resize an image to `size`, or to fit inside it if `fit` is "pad". Also returns whether it was enlarged."""
    if image.size == size:
        return image, False
    scales = size[0] / image.width, size[1] / image.height
    if fit == "crop":
        return ImageOps.fit(image, size, method), max(scales) > 1
    if fit == "pad":
        size = max(1, round(image.width * min(scales))), max(1, round(image.height * min(scales)))
    return image.resize(size, method), size[0] > image.width or size[1] > image.height


def resized_pixel_art(image: Image.Image, size: tuple[int, int], fit: Fit) -> tuple[Image.Image, bool]:
    """Like `resized`, but no colours are mixed.

    An image that may be padded is enlarged only by a whole factor, so that its pixels stay equal squares. One with a
    transparent background may be padded even if `fit` is "crop", since that padding does not show.
    """
    if image.size == size:
        return image, False
    image = at_own_grid(image)
    factor = min(size[0] // image.width, size[1] // image.height)
    is_cut_out = image.mode.endswith("A") and image.getchannel("A").histogram()[0] > 0
    if factor and (fit == "pad" or (fit == "crop" and is_cut_out)):
        size = factor * image.width, factor * image.height
    return resized(image, size, fit, Image.Resampling.NEAREST)


def on_background(image: Image.Image, size: tuple[int, int], mode: str, background: str) -> Image.Image:
    """The image in Pillow's `mode`, centred on a background of this size. In RGBA the background is transparent."""
    if image.size == size and not image.mode.endswith("A"):
        return image.convert(mode)
    canvas = Image.new("RGBA", size, (*ImageColor.getrgb(background)[:3], 0 if mode == "RGBA" else 255))
    corner = (size[0] - image.width) // 2, (size[1] - image.height) // 2
    if mode == "RGBA":
        canvas.paste(image.convert("RGBA"), corner)
    else:
        canvas.alpha_composite(image.convert("RGBA"), corner)
    return canvas.convert(mode)
