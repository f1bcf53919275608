"""The files of `stylegan interpolate`, decoded again."""

import itertools
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from stylegan.inference.video import Video
from tests.inference.pixels import cells, distance, psnr, read


def decode(path):
    """[frames, H, W, 3]"""
    with Path(path).open("rb") as file:
        if str(path).endswith(".gif"):
            return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(file))])
        with av.open(file) as container:
            return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def as_shown(pixels):
    if pixels.shape[-1] == 4:
        opacity = pixels[..., 3:] / 255
        return np.rint(pixels[..., :3] * opacity + 255 * (1 - opacity))
    return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))


@pytest.mark.parametrize(("name", "least_psnr"), [("walk.mp4", 35), ("walk.gif", 50)])
def test_the_video_passes_through_each_seed_and_loops(network, name, least_psnr):
    assert network.run("interpolate", "--seeds", "5,2,9", "--w-frames", 24, "--output", name) == 0
    frames = decode(name)
    assert len(frames) == 3 * 24 and frames.shape[1] == 128
    frames = frames[:, 8::16, 8::16].astype(float)  # The middle of each enlarged pixel.
    for frame, expected in zip(frames[::24], network.generator.images([5, 2, 9]), strict=True):
        assert psnr(frame, as_shown(expected)) >= least_psnr
    steps = np.abs(np.roll(frames, -1, axis=0) - frames).mean(axis=(1, 2, 3))
    assert 0 < steps[-1] <= 1.5 * max(steps[0], steps[-2])
    assert steps.max() < np.abs(frames[24] - frames[0]).mean() / 3
    assert [path.name for path in Path().iterdir()] == [name]


def test_the_walk_is_a_periodic_cubic_spline(trained):
    flags = "--seeds", "5,2", "--w-frames", 4, "--scale", 1, "--class", "rose", "--trunc", 0.8
    assert trained.run("interpolate", *flags, "--output", "a.gif") == 0
    first, second = 0.8 * trained.direct_w([5, 2], np.eye(2)[[1, 1]]) + 0.2 * trained.saved["w_avg"]
    # Through two points it eases there and back, along 3t² − 2t³.
    w = [first + (3 * t**2 - 2 * t**3) * (second - first) for t in np.array([0, 1, 2, 3, 4, 3, 2, 1]) / 4]
    assert distance(decode("a.gif"), trained.direct_pixels(w)) <= 1


def test_each_cell_of_a_grid_takes_its_own_run_of_seeds(networks):
    grey = networks["grey, no labels"]  # A GIF's palette holds every grey, so nothing is lost.
    flags = "--seeds", "0-11", "--grid", "3x2", "--w-frames", 20, "--scale", 1
    assert grey.run("interpolate", *flags, "--output", "12:30/new/a.gif") == 0
    frames = decode("12:30/new/a.gif")
    expected = as_shown(grey.generator.images(range(12))).reshape(2, 3, 2, 8, 8, 3)
    assert len(frames) == 40
    for keyframe in (0, 1):
        assert distance(cells(frames[20 * keyframe], (8, 8, 3)), expected[:, :, keyframe]) <= 1


def test_keyframes_are_projected_styles_and_seeds_with_a_class_each(trained):
    generator = trained.generator
    np.savez("a.npz", w=generator.w([20, 21]))
    np.save("b.npy", generator.w([22])[0])
    flags = "--projected-w", "a.npz", "b.npy", "--seeds", "2,3", "--classes", "rose,0", "--w-frames", 2
    assert trained.run("interpolate", *flags, "--frames", "frames") == 0
    frames = [read(path) for path in sorted(Path("frames").iterdir())]
    assert distance(frames[::2], generator.images([20, 21, 22, 2, 3], label=[0, 1, 0, 1, 0])) <= 1


def test_frames_and_a_video_can_be_written_together(trained):
    flags = "--seeds", "1,2", "--w-frames", 3, "--scale", 2, "--frames", "frames", "--output", "a.gif"
    assert trained.run("interpolate", *flags) == 0
    assert distance([read(f"frames/frame{number:05d}.png") for number in range(6)], decode("a.gif")) <= 1


def test_an_mp4_is_what_browsers_play_even_at_an_odd_size():
    colour = np.full((21, 35, 3), (200, 40, 90), np.uint8)
    Video.plan(Path("a.mp4"), 21, 35, scale=1, fps=25).write([colour] * 50)
    with av.open("a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 36, 22)
        assert container.duration == 2 * av.time_base
    content = Path("a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert np.abs(decode("a.mp4") - colour[0, 0].astype(int)).max() <= 3


def test_a_gif_repeats_for_ever_at_a_steady_pace_and_in_each_frame_s_own_colours():
    frames = [np.full((8, 8, 3), colour, np.uint8) for colour in [(255, 0, 0), (0, 0, 255), (255, 0, 0), (255, 0, 0)]]
    Video.plan(Path("a.gif"), 8, 8, scale=1).write(frames)
    assert distance(decode("a.gif"), frames) == 0
    with Image.open("a.gif") as gif:
        assert gif.info["loop"] == 0
        assert {frame.info["duration"] for frame in ImageSequence.Iterator(gif)} == {20}


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_frames_are_streamed_and_an_interruption_leaves_the_old_file(name):
    Path(name).write_text("the old video")
    rng = np.random.RandomState(0)

    def frames():
        for count in itertools.count():
            assert count < 1000, "Nothing has reached the disk."
            if any(path.stat().st_size > 1000 for path in Path().iterdir()):
                raise KeyboardInterrupt
            yield rng.randint(0, 256, (64, 64, 1), np.uint8)

    with pytest.raises(KeyboardInterrupt):
        Video.plan(Path(name), 64, 64, scale=1).write(frames())
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "the old video"}
