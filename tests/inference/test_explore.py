"""Each job of `stylegan explore`, done in a browser, gives what the Python API and the page's own commands give."""

import http.client
import shlex
import socket
import sys
from pathlib import Path

import av
import jax
import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.checkpoint import Checkpointer, read_checkpoint
from stylegan.cli import main
from stylegan.explorer.view import command
from tests.inference.explorer import User, serving
from tests.inference.pixels import distance, psnr, read
from tests.inference.untrained import save_untrained
from tests.tracking.runs import wait_until

# Markup, the two template languages of Gradio, and a shell's quote.
AWKWARD = "<img src=x onerror=oops()>", "it's ${1+1} {{value}}"
RUN = "<b>my run"


@pytest.mark.slow
@pytest.mark.parametrize("network", ["demo", RUN])
def test_every_job(page, tmp_path, network):
    if network == RUN:
        save_untrained(RUN, AWKWARD, width=12)
    generator = stylegan.load(network)
    with serving(network, tmp_path / "temporary") as address:
        user = User(page, address)
        assert page.locator("h1").inner_text() == network
        choose_and_steer(user, generator)
        make_mistakes(user)
        project_and_edit(user, generator)
        go_through_the_favourites(user, generator)
        if network == RUN:
            step_through_a_training_run(user)
            check_that_other_names_are_refused(address)
        page.set_viewport_size({"width": 390, "height": 800})
        for tab in ("Seeds", "Mix", "Edit", "Photo", "Favourites"):
            user.open(tab)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            assert 0 <= page.locator("#picture").bounding_box()["y"] < 400


def choose_and_steer(user, generator):
    names = generator.class_names
    assert distance(user.picture("--seeds 0"), generator.images([0])[0]) <= 1
    user.press("Keep as a favourite")
    user.press("Next")
    user.press(f"30 {names[0]}")
    assert distance(user.picture("--seeds 30"), generator.images([30])[0]) <= 1

    user.choose("Class", names[1])
    user.slide("Truncation ψ", 0.5)
    user.slide("Cutoff", 3)
    user.page.get_by_label("Toward the class's mean").check()
    w, other = np.split(generator.w([30, 7], label=1, trunc=0.5, trunc_cutoff=3, class_mean=True), 2)
    assert distance(user.picture("--trunc 0.5 --trunc-cutoff 3 --class-mean"), generator.synthesise(w)[0]) <= 1
    wait_until(lambda: distance(user.pixels("#seeds [data-value='30'] img"), generator.synthesise(w)[0]) <= 1)

    user.open("Mix")
    user.type("Mix with seed", 7)
    user.tick(0)
    taken = slice(1, generator.num_styles // 2)
    w[:, taken] = other[:, taken]
    ending = "--mix-styles 1-3" if taken.stop == 4 else "--mix-styles 1"
    assert distance(user.picture(ending), generator.synthesise(w)[0]) <= 1

    user.open("Edit")
    user.tick(0)
    user.slide("Direction 2", -1.5)
    w = generator.edit(w, 2, -1.5, styles=range(1, generator.num_styles))
    shown = user.picture(f"--edit 2:-1.5 --edit-styles 1-{generator.num_styles - 1}")
    assert distance(shown, generator.synthesise(w)[0]) <= 1
    user.check_commands("out/seed0030.png")
    assert distance(read(user.download("Download the picture")), shown) == 0
    with Image.open("seed0030.png") as downloaded, Image.open("out/seed0030.png") as generated:
        assert downloaded.text == generated.text
    np.testing.assert_allclose(np.load(user.download("Download the styles"))["w"], w, atol=1e-3)
    user.press("Keep as a favourite")


def make_mistakes(user):
    for seed in ("-1", "1e30", "2.5"):
        user.type("Seed", seed)
        user.sees("#picture [role=alert]", f"{seed.replace('e', 'e+')} is not a seed")
    user.type("Seed", 30)
    user.open("Photo")
    user.press("Project")
    user.sees("#target [role=alert]", "Upload a photo first")
    Path("notes.png").write_text("no image")
    user.upload("notes.png")
    user.press("Project")
    user.sees("#target [role=alert]", "Cannot read the image notes.png")
    user.page.get_by_label("Clear").click()


def project_and_edit(user, generator):
    photo = generator.images([85])[0]
    Image.fromarray(photo).save("my photo.png")
    user.upload("my photo.png")
    user.type("Steps", 60)
    user.press("Project")
    found = user.picture("--projected-w out/projected_w.npz")
    start = generator.images([85], trunc=0, class_mean=True, label=1)[0]
    assert distance(user.pixels("#target img"), photo) == 0 and psnr(found, photo) > psnr(start, photo) + 3
    w = np.load(user.download("Download the styles"))["w"]

    user.open("Edit")
    user.slide("Direction 0", 2)
    edited = generator.synthesise(generator.edit(w, 0, 2, styles=range(1, generator.num_styles)))[0]
    assert distance(user.picture(f"--edit 0:2 --edit-styles 1-{generator.num_styles - 1}"), edited) <= 1
    user.check_commands("out/proj00.png")
    user.press("Keep as a favourite")


def go_through_the_favourites(user, generator):
    user.open("Favourites")
    user.sees("#favourites button", "my photo.png")
    user.page.reload()
    user.open("Favourites")
    user.press("my photo.png")
    user.sees("#takeaways pre", "--projected-w out/projected_w.npz --edit 0:2")
    user.press_with_answers_reversed(f"30 {generator.class_names[1]}")  # It sets several controls, one by one.
    user.sees("#takeaways pre", "--seeds 30")
    assert (
        distance(user.picture(f"--edit 2:-1.5 --edit-styles 1-{generator.num_styles - 1}"), read("seed0030.png")) == 0
    )

    user.type("Frames from each to the next", 4)
    user.press("Make a video")
    user.page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    ours = frames(user.download("Download"))
    assert np.load(user.download("Download their styles"))["w"].shape == (3, generator.num_styles, generator.w_dim)
    user.run_commands("#video-command pre")
    assert len(ours) == 12 and psnr(frames("favourites.mp4"), ours) > 40

    user.press("Forget the one shown")
    user.page.wait_for_function("document.querySelectorAll('#favourites button').length == 2")
    user.page.once("dialog", lambda dialog: dialog.accept())
    user.press("Forget them all")
    user.sees("#favourites", "None yet")


def frames(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def step_through_a_training_run(user):
    def shows(step):
        user.sees("#takeaways pre", f"{RUN}:{step}'")
        user.check_commands("out/seed0030.png")
        return user.pixels("#picture img")

    entries = {
        name: entry for name, entry in read_checkpoint(RUN).items() if name not in ("step", "format_version", "meta")
    }
    first = shows(0)
    with Checkpointer(RUN, keep=2) as trainer:

        def train_until(step):
            entries["params_ema_G"] = jax.tree.map(lambda leaf: leaf * 0.8, entries["params_ema_G"])
            trainer.save(step, entries)

        train_until(10)
        assert distance(shows(10), first) > 1
        user.press("Earlier snapshot")
        assert distance(shows(0), first) == 0
        train_until(20)  # and step 0 is rotated away
        shows(10)
        user.choose("Snapshot", "Step 20")
        shows(20)


def check_that_other_names_are_refused(address):
    connection = http.client.HTTPConnection(address.removeprefix("http://"))
    connection.request("GET", "/config", headers={"Host": "rebound.invalid"})
    assert connection.getresponse().status == 400
    connection.close()


def test_a_taken_port_and_a_missing_gradio_get_a_message(capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["explore", "--network", "demo", "--port", str(taken.getsockname()[1])]) == 2
    assert "Address already in use. Give another --port." in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert main(["explore", "--network", "demo", "--port", "0"]) == 2
    assert "stylegan2-flax[explore]" in capsys.readouterr().err


def test_a_command_keeps_each_name_one_word():
    line = command("generate", {"network": "my $run", "class": "-it's", "class-mean": None})
    assert shlex.split(line) == ["stylegan", "generate", "--network", "my $run", "--class=-it's", "--class-mean"]
