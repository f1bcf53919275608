"""A mistake in any of the sampling commands gets one line and exit 2, before an image is made or a file is written."""

import errno
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stylegan.inference import projection
from stylegan.inference.sampler import Sampler

GOOD_FLAGS = {
    "generate": [],
    "mix": ["--rows", "1", "--cols", "2"],
    "interpolate": ["--seeds", "0-3", "--w-frames", "2", "--output", "out/a.mp4"],
    "project": ["--target", "proj.png", "--class", "0"],
    "directions": [],
}
MISTAKES = [
    *((command, "--network nowhere", "nowhere") for command in GOOD_FLAGS),
    *((command, "--class tulip", "from 0 to 1, or a name such as daisy, rose.") for command in GOOD_FLAGS),
    *((command, "--outdir text/out", "Cannot write to the folder") for command in ("generate", "mix", "project")),
    ("generate", "--seeds 5-2", "runs backward"),
    ("generate", "--seeds 1,,2", "no seed or range"),
    ("generate", "--seeds 4294967296", "not a seed"),
    ("generate", "--seeds 0-4000000000", "fewer at a time"),
    ("generate", "--class 2", "There is no class 2"),
    ("generate", "--class 1,0,0", "a vector of 2 numbers"),
    ("generate", "--trunc nan", "truncation is nan"),
    ("generate", "--network ~no-such-user/run", "~no-such-user/run"),
    ("generate", "--outdir text", "Cannot write to the folder"),
    ("generate", "--grid --outdir taken", "there is a folder of that name"),
    ("generate", "--projected-w nowhere.npz", "Cannot read nowhere.npz"),
    ("generate", "--projected-w text", "not an .npz, .npy or .pt file"),
    ("generate", "--projected-w z.npz", "holds z, but no array named w"),
    ("generate", "--projected-w large.npz", "[1, 18, 512], but this generator needs [N, 4, 8]"),
    ("generate", "--projected-w large.npz --seeds 1", "Leave out --seeds"),
    ("generate", "--projected-w objects.npy", "file of numbers"),
    ("generate", "--trunc-cutoff -1", "cutoff is -1"),
    ("generate", "--mix-seed -1", "-1 is not a seed"),
    ("generate", "--mix-styles 1", "without --mix-seed"),
    ("generate", "--mix-seed 1 --mix-styles 4", "has the styles 0-3"),
    ("generate", "--edit 1", "as in 0:1.5,3:-2"),
    ("generate", "--edit 8:1", "from 0 to 7"),
    ("interpolate", "--edit 1:nan", "with its amount"),
    ("interpolate", "--sweep nowhere.npz:1", "Cannot read nowhere.npz"),
    ("interpolate", "--edit large.npz:1", "holds w, but no array named direction"),
    ("interpolate", "--edit-styles 1", "without --edit or --sweep"),
    ("generate", "--captions", "without --grid"),
    ("generate", "--scale 0", "--scale is 0"),
    ("generate", "--scale 100000", "Use a smaller scale"),
    ("generate", "--grid --scale 1000", "A grid holds at most 5 images"),
    ("mix", "--rows 3-1", "--rows has the range 3-1"),
    ("mix", "--cols x", "--cols has 'x'"),
    ("mix", "--styles 0-6", "has the styles 0-3"),
    ("mix", "--rows 0-9999 --cols 0-9999", "A grid holds at most"),
    ("interpolate", "--seeds 3-1", "runs backward"),
    ("interpolate", "--seeds 3", "two or more seeds"),
    ("interpolate", "--seeds 0-8 --grid 2x2", "8, 12, 16 and so on, not 9"),
    ("interpolate", "--grid 0x2", "columns by rows"),
    ("interpolate", "--w-frames 0", "--w-frames is 0"),
    ("interpolate", "--w-frames 99999999999999999999", "Lower --w-frames"),
    ("project", "--num-steps 1000001", "from 1 to 1000000"),
    ("interpolate", "--scale 2000", "16000x16000"),
    ("interpolate", "--output a.avi", ".mp4 or .gif"),
    ("interpolate", "--output a.gif --fps 60", "at most 50"),
    ("interpolate", "--output text/a.mp4", "Cannot write to the folder"),
    ("interpolate", "--classes rose", "one class for each seed: 4, not 1"),
    ("interpolate", "--classes 0,1,0,tulip", "There is no class tulip"),
    ("interpolate", "--classes 0,1,0,1 --class 0", "not both"),
    ("interpolate", "--projected-w large.npz", "The w in large.npz has the shape"),
    ("interpolate", "--frames text", "Cannot write to the folder"),
    ("project", "--target taken", "There are no images in taken"),
    ("project", "--target photos", "photos/b.jpg"),
    ("project", "--target photos --outdir photos", "Give another --outdir"),
    ("project", "--target nowhere.jpg", "Cannot read the image nowhere.jpg"),
    ("project", "--target text", "not an image"),
    ("project", "--outdir .", "would replace the target"),
    ("project", "--num-steps 0", "--num-steps is 0"),
    ("project", "--tune-steps 5", "without --tune"),
    ("project", "--tune --tune-steps 1000001", "from 1 to 1000000"),
    ("project", "--tune --outdir photos", "is not an earlier result"),
    ("directions", "--positive rose", "give both --positive and --negative"),
    ("directions", "--positive rose --negative tulip", "There is no file or folder tulip. There is no class tulip"),
    ("directions", "--positive rose --negative 1", "do not differ"),
    ("directions", "--positive photos --negative proj.png", "photos/b.jpg"),
    ("directions", "--positive taken --negative proj.png", "There are no images in taken"),
    ("directions", "--positive 0 --negative 1 --output a.png", "ends in .npz"),
    ("directions", "--positive 0 --negative 1 --edit-styles 9", "has the styles 0-3"),
    ("directions", "--amount nan", "above 0"),
    ("directions", "--seeds 0-9999", "A grid holds at most"),
    ("project", "--seed -1", "--seed is -1"),
    ("project", "--background blurple", "not an opaque colour"),
    ("project", "--weights nowhere.safetensors", "nowhere.safetensors"),
    ("project", "--weights text --features none", "Leave one of them out"),
]


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    Path("text").write_text("neither a folder, an image nor an array")
    Path("taken/grid.png").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save("proj.png")
    Path("photos").mkdir()
    Image.new("RGB", (8, 8)).save("photos/a.jpg")
    Path("photos/b.jpg").write_text("damaged")
    Path("photos/generator.safetensors").write_text("mine")
    np.save("objects.npy", np.array([{}]))
    np.savez("z.npz", z=np.zeros((1, 8)))
    np.savez("large.npz", w=np.zeros((1, 18, 512)))


@pytest.mark.parametrize(("command", "flags", "message"), MISTAKES)
def test_a_mistake_is_found_before_the_work(trained, capsys, monkeypatch, command, flags, message):
    for owner, work in ((Sampler, "synthesise"), (projection.Search, "starts")):
        monkeypatch.setattr(owner, work, lambda *_, **__: pytest.fail("The work has started."))
    before = sorted(Path().rglob("*"))
    assert trained.run(command, *GOOD_FLAGS[command], *flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("command", ["generate", "mix", "interpolate"])
def test_a_disk_that_fills_gets_one_line_and_leaves_no_part_of_a_file(trained, capsys, monkeypatch, command):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", full)
    assert trained.run(command, *GOOD_FLAGS[command]) == 2
    assert capsys.readouterr().err == "Error: Cannot write to the folder out: No space left on device.\n"
    assert not list(Path("out").iterdir())
