"""Each job of `stylegan explore`, done in a browser, gives what the Python API and the page's own commands give."""

import http.client
import os
import shlex
import signal
import socket
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.cli import main
from stylegan.explorer.collection import Collection
from stylegan.explorer.snapshots import Snapshots
from stylegan.explorer.view import View, command
from stylegan.inference.runs import step_captions, steps_of
from tests.inference.explorer import User, serving
from tests.inference.pixels import distance, psnr, read
from tests.inference.untrained import save_untrained
from tests.tracking.runs import wait_until

# Markup, the two template languages of Gradio, and a shell's quote.
AWKWARD = "<img src=x onerror=oops()>", "it's ${1+1} {{value}}"
RUN = "<b>my run"
# One favourite, seed 0 with the edit 1:1.5, as version 0.1 left it in the browser's storage.
IN_THE_BROWSER = (Path(__file__).parent / "favourites-0.1.txt").read_text()


TABS = "Seeds", "Mix", "Edit", "Examples", "Photo", "Favourites"


@pytest.mark.slow
def test_every_job(page, tmp_path):
    generator = stylegan.load(save_untrained(RUN, AWKWARD, width=12))
    with serving(RUN, tmp_path / "temporary") as address:
        user = User(page, address)
        assert page.locator("h1").inner_text() == RUN
        choose_and_steer(user, generator)
        make_mistakes(user)
        cancel_a_long_projection_after_a_reload(user, generator)
        project_tune_and_edit(user, generator)
        find_directions(user, generator)
        go_through_the_favourites(user, generator)
        share_favourites_with_a_second_tab(user, address)
        check_that_other_names_are_refused(address)
        page.set_viewport_size({"width": 390, "height": 800})
        for tab in TABS:
            user.open(tab)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            assert 0 <= page.locator("#picture").bounding_box()["y"] < 400
        assert not user.failures
        page.goto("about:blank")


def choose_and_steer(user, generator):
    names = generator.class_names
    assert distance(user.picture("--seeds 0"), generator.images([0])[0]) <= 1
    user.keep(1)
    user.page.get_by_role("button", name="Next", exact=True).click(click_count=3)
    user.sees("#seeds button", "72 ")
    user.page.get_by_role("button", name="Previous", exact=True).click(click_count=2)
    user.press(f"30 {names[0]}")
    assert distance(user.picture("--seeds 30"), generator.images([30])[0]) <= 1

    user.choose("Class", names[1])
    user.slide("Truncation ψ", 0.5)
    user.slide("Cutoff", 3)
    user.page.get_by_label("Toward the class's mean").check()
    w, other = np.split(generator.w([30, 31], label=1, trunc=0.5, trunc_cutoff=3, class_mean=True), 2)
    assert distance(user.picture("--trunc 0.5 --trunc-cutoff 3 --class-mean"), generator.synthesise(w)[0]) <= 1
    wait_until(lambda: distance(user.pixels("#seeds [data-value='30'] img"), generator.synthesise(w)[0]) <= 1)

    user.open("Mix")
    user.press(f"31 {names[1]}")
    user.page.wait_for_selector("#mixed-with img")
    assert distance(user.pixels("#mixed-with img"), generator.synthesise(other)[0]) <= 1
    user.tick(0)
    taken = slice(1, generator.num_styles // 2)
    w[:, taken] = other[:, taken]
    assert distance(user.picture("--mix-styles 1"), generator.synthesise(w)[0]) <= 1

    user.open("Edit")
    user.tick(0)
    user.press("Show what each does")
    user.press("2: -2")
    assert distance(user.picture("--edit 2:-2 --edit-styles 1-3"), user.pixels("#sheet [data-value='2:-2'] img")) == 0
    user.slide("Direction 2", -1.5)
    w = generator.edit(w, 2, -1.5, styles=range(1, generator.num_styles))
    shown = user.picture(f"--edit 2:-1.5 --edit-styles 1-{generator.num_styles - 1}")
    assert distance(shown, generator.synthesise(w)[0]) <= 1
    user.check_commands("out/seed0030.png")
    assert distance(read(user.download("Download the picture")), shown) == 0
    with Image.open("seed0030.png") as downloaded, Image.open("out/seed0030.png") as generated:
        assert downloaded.text == generated.text
    np.testing.assert_allclose(np.load(user.download("Download the styles"))["w"], w, atol=1e-3)
    user.keep(2)


def make_mistakes(user):
    for seed in ("-1", "1e30", "2.5"):
        user.type("Seed", seed)
        user.sees("#picture [role=alert]", f"{seed.replace('e', 'e+')} is not a seed")
    user.type("Seed", 30)
    user.type("number input for Direction 2", 5)
    user.picture("--edit 2:5 --edit-styles 1-3")
    user.type("number input for Direction 2", "")
    user.picture("--mix-styles 1")
    user.open("Photo")
    user.press("Project")
    user.sees("#photo-message [role=alert]", "Upload a photo first")
    Path("notes.png").write_text("no image")
    user.upload("notes.png")
    user.press("Project")
    user.sees("#photo-message [role=alert]", "Cannot read the image notes.png")
    user.page.locator("#upload").get_by_label("Clear").click()


def cancel_a_long_projection_after_a_reload(user, generator):
    Image.fromarray(generator.images([85])[0]).save("my photo.png")
    user.upload("my photo.png")
    user.type("Steps", 1_000_000)
    user.press("Project")
    user.page.wait_for_selector("#job progress[value]")
    user.press("Project")
    user.sees("#photo-message [role=alert]", "Another job is running: Projecting my photo.png")
    user.page.reload()
    user.sees("#takeaways pre", "--seeds 30")  # The tab has kept its settings.
    user.press("Cancel")
    user.sees("#job [role=status]", "Cancelled")


def project_tune_and_edit(user, generator):
    photo = read("my photo.png")
    user.open("Photo")
    user.upload("my photo.png")
    user.type("Steps", "")
    user.page.get_by_label("Tune the generator").check()
    user.type("Tuning steps", 60)
    user.press("Project")
    tuned = user.picture("projected_w.npz'")
    assert distance(user.pixels("#target img"), photo) == 0 and psnr(tuned, photo) > 25
    user.check_commands("out/proj00.png")

    user.open("Seeds")
    user.press(f"3 {generator.class_names[1]}")
    user.sees("#takeaways pre", "--seeds 3 ")
    user.open("Photo")
    user.press("my photo.png")  # Choosing a seed has lost neither the projection nor its tuned twin.
    user.sees("#photos button", "Tuned: my photo.png")
    assert distance(user.picture("projected_w.npz'"), tuned) > 0
    w = np.load(user.download("Download the styles"))["w"]
    user.open("Edit")
    user.slide("Direction 0", 2)
    edited = generator.synthesise(generator.edit(w, 0, 2, styles=[1, 2, 3]))[0]
    assert distance(user.picture("--edit 0:2 --edit-styles 1-3"), edited) <= 1
    user.check_commands("out/proj00.png")
    user.keep(3)


def find_directions(user, generator):
    user.open("Examples")
    user.press("Find the direction")
    user.sees("#direction-message [role=alert]", "Give either example images or a class for each")
    user.upload("my photo.png", "#positive")
    user.choose("Away from a class", generator.class_names[0])
    user.type("Name of the direction", AWKWARD[0])
    user.press("Find the direction")
    user.picture("direction.npz:2' --edit-styles 1-3")
    user.check_commands("out/proj00.png")
    user.sees("#directions [aria-current]", AWKWARD[0])
    found = generator.find_direction("my photo.png", 0, features=None)
    np.testing.assert_allclose(np.load(user.download("Download the direction"))["direction"], found, atol=1e-3)

    np.save("published.npy", np.ones((1, generator.w_dim)))
    with user.page.expect_file_chooser() as chooser:
        user.press("Open a direction's file")
    chooser.value.set_files("published.npy")
    user.sees("#directions [aria-current]", "published")


def go_through_the_favourites(user, generator):
    user.page.reload()
    user.open("Favourites")
    user.press("my photo.png")
    user.picture("--edit 0:2 --edit-styles 1-3")
    user.press_with_answers_reversed(f"30 {generator.class_names[1]}")  # It sets several controls, one by one.
    user.sees("#takeaways pre", "--seeds 30")
    assert distance(user.picture("--edit 2:-1.5 --edit-styles 1-3"), read("seed0030.png")) == 0

    user.type("Frames from each to the next", 4)
    user.press("Make a video")
    user.page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    ours = frames(user.download("Download"))
    assert np.load(user.download("Download their styles"))["w"].shape == (3, generator.num_styles, generator.w_dim)
    user.run_commands("#video-message pre")
    assert len(ours) == 12 and psnr(frames("favourites.mp4"), ours) > 40

    for button, says, count in (
        ("Forget the one shown", "Forgotten.", 2),
        ("Forget them all", "All forgotten.", 0),
        ("Undo forgetting", "Brought back 2.", 2),
    ):
        user.press(button)
        user.sees("#favourites-notice [role=status]", says)
        user.has_favourites(count)


def share_favourites_with_a_second_tab(user, address):
    with user.page.context.new_page() as page:
        page.set_default_timeout(120_000)
        user.page.evaluate(
            "([key, kept]) => localStorage.setItem(key, kept)", [f"favourites of {Path(RUN).resolve()}", IN_THE_BROWSER]
        )
        other = User(page, address)
        other.open("Favourites")
        other.page.locator("#favourites button").nth(2).click()  # It sets only a slider, in a tab not yet opened.
        other.picture("--seeds 0 --edit 1:1.5")
        for each, seed, count in ((other, 7, 4), (user, 8, 5)):
            each.type("Seed", seed)
            each.sees("#takeaways pre", f"--seeds {seed}")
            each.keep(count)
        other.has_favourites(5)
        user.has_favourites(5)


def frames(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.mark.slow
def test_the_page_follows_a_run_that_is_training(page, workplace, tmp_path):
    run = workplace.run.name

    def train_on():
        """The trainer stands still between these calls, so that its newest step is known."""
        before = max(steps_of(run), default=0)
        trainer.send_signal(signal.SIGCONT)
        trainer.wait_until(lambda: max(steps_of(run), default=0) > before + 5)
        trainer.send_signal(signal.SIGSTOP)
        os.waitpid(trainer.pid, os.WUNTRACED)
        return max(steps_of(run))

    def shows(step):
        user.sees("#takeaways pre", f"{run}:{step}'")
        return user.pixels("#picture img")

    with workplace.training("--train.steps", 10**6, "--log.preview_steps", 5) as trainer:
        first = train_on()
        assert not workplace.steps_saved()  # It has snapshots, and no checkpoint yet.
        with serving(run, tmp_path / "temporary") as address:
            user = User(page, address)
            picture = shows(first)
            assert distance(shows(train_on()), picture) > 0
            user.check_commands("out/seed0000.png")
            user.choose("Snapshot", f"Step {first}")
            assert distance(shows(first), picture) == 0
            newest = train_on()
            for file in workplace.run.glob(f"**/snapshots/*_{first}.pickle"):
                file.unlink()  # as thinning does
            user.sees("[role=status]", f"no longer keeps step {first}")
            page.reload()
            shows(newest)
            page.get_by_role("button", name="Earlier snapshot").click(click_count=2)
            shows(steps_of(run)[-3])
            assert not user.failures
            page.goto("about:blank")


def test_the_list_of_snapshots_gives_the_score_that_chooses_the_best_and_marks_that_step(fake_workplace):
    settings = {"metrics": "kid,fid", "best": "fid", "every_steps": 5, "samples": 16}
    fake_workplace.train_here({"eval": settings, "log.preview_steps": 5})
    run = str(fake_workplace.run)
    captions, best = step_captions(run), stylegan.load(f"{run}:best").step
    assert [step for step, caption in captions.items() if caption.endswith(" · best")] == [best]
    assert all(captions[step].startswith(f"Step {step} · fid ") for step in (5, 10, 15, 20))
    assert Snapshots(run, stylegan.load(run)).at(best).generator.step == best


def test_a_diverged_run_opens_at_its_last_healthy_step(fake_resumable):
    with pytest.raises(stylegan.StyleGANError):
        fake_resumable.train_here({"train.lr": 2.5, "train.steps": 60, "log.preview_steps": 1})
    run = str(fake_resumable.run)
    assert Snapshots(run, stylegan.load(f"{run}:20")).opening_step() == stylegan.load(run).step < max(steps_of(run))


def test_what_was_made_outlasts_the_command_and_a_damaged_file_hides_nothing_else():
    first = Collection(Path("kept"))
    view = View(photo=first.add_photo("a.png", np.ones((1, 4, 8))), mix_styles=[], edit_styles=[0], amounts=[1.5])
    first.keep(view)
    first.keep(view)
    Path("kept/favourites/1.json").write_text("{")
    assert list(Collection(Path("kept")).favourites().values()) == [view]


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
