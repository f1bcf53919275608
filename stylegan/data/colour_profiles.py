"""Converting an image with an ICC profile to sRGB."""

import functools
import io

from PIL import Image, ImageCms


def in_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Convert an image from its ICC profile to sRGB. Returns the same object if there is nothing to convert."""
    transform = _transform(profile, image.mode.removesuffix("A")) if isinstance(profile, bytes) else None
    if transform is None:
        return image
    srgb = transform.apply(image.convert(transform.input_mode))
    if image.mode.endswith("A"):
        srgb.putalpha(image.getchannel("A"))
    return srgb


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile to sRGB, or None if the profile is sRGB already.

    It is None too for a profile that is damaged or of another colour model, since image viewers ignore those.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith(("sRGB IEC61966", "sRGB built-in")):
            return None
        # Without NOOPTIMIZE, littlecms approximates a grey profile's curve coarsely in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None
