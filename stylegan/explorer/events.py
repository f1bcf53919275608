"""What each control of the page does."""

import dataclasses
import functools
import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from stylegan.errors import InputError, StyleGANError
from stylegan.explorer.markup import render
from stylegan.explorer.page import Page, step_choices
from stylegan.explorer.studio import SEEDS_A_PAGE, Step, Studio
from stylegan.explorer.view import View, truncation
from stylegan.inference.arguments import LAST_SEED

_SECONDS_BETWEEN_LISTINGS = 3
_MOST_FAVOURITES = 100
_AT_ONCE: dict[str, Any] = {"queue": False, "show_progress": "hidden", "api_visibility": "undocumented"}
# While a slider is dragged, moves that came during a drawing are passed over, but never the last.
_REDRAWING = _AT_ONCE | {"trigger_mode": "always_last"}
_AFTER_THE_PICTURE_MS = 300

Kept = list[dict[str, Any]]  # views


def build(studio: Studio) -> gr.Blocks:
    with gr.Blocks(title="StyleGAN explorer", analytics_enabled=False) as blocks:
        page = Page(studio)
        for connect in (_picture, _seeds, _snapshots, _photo, _favourites, _video):
            connect(studio, page, blocks.load)
    return blocks


def _picture(studio: Studio, page: Page, on_load: Any) -> None:
    @_explained(page.picture, page.takeaways)
    def draw(step: Step, *values: Any) -> tuple[str, str]:
        picture = studio.picture(step, _view(values))
        return render("picture", picture), render("takeaways", picture)

    inputs = [page.step, *page.view]
    changes = [control.change for control in inputs]
    gr.on([on_load, *changes], draw, inputs, [page.picture, page.takeaways], js=_newest("picture"), **_REDRAWING)
    page.seed.input(lambda: None, None, page.photo)
    page.undo.click(lambda: dict.fromkeys(page.amounts, 0), None, page.amounts, **_AT_ONCE)


def _seeds(studio: Studio, page: Page, on_load: Any) -> None:
    @_explained(page.seeds)
    def draw(step: Step, first: Any, label: str, trunc: float, cutoff: int, class_mean: bool) -> str:
        steering = truncation(label, trunc, cutoff, class_mean, studio.first.num_styles)
        return render("tiles", studio.seeds(step, first, steering))

    def turn(pages: int, first: Any) -> int:
        return min(max(int(first or 0) + pages * SEEDS_A_PAGE, 0), LAST_SEED)

    def choose(tile: gr.SelectData) -> tuple[Any, None]:
        return tile.index, None

    shared: list[Any] = [page.step, page.first_seed, *page.truncation]
    gr.on(
        [on_load, *(control.change for control in shared)],
        draw,
        shared,
        page.seeds,
        js=_newest("seeds", _AFTER_THE_PICTURE_MS),
        **_REDRAWING,
    )
    for button, pages in ((page.previous, -1), (page.next, 1)):
        button.click(functools.partial(turn, pages), page.first_seed, page.first_seed, **_AT_ONCE)
    page.seeds.select(choose, None, [page.seed, page.photo], show_progress="hidden")


def _snapshots(studio: Studio, page: Page, on_load: Any) -> None:
    def list_again(known: dict[int, str], step: int, follows: bool) -> Any:
        steps = studio.steps() or known
        wanted = max(steps) if follows else min(steps, key=lambda other: abs(other - step))
        if (steps, wanted) == (known, step):
            return gr.skip()
        if wanted != step and not follows:
            gr.Info(f"The run no longer keeps step {step:,}. This is the nearest, step {wanted:,}.")
        # A value is sent only if it changes, since the user may be choosing one just now.
        return steps, gr.update(choices=step_choices(steps)) | ({} if wanted == step else {"value": wanted})

    def move(by: int, known: dict[int, str], step: int) -> tuple[int, bool]:
        steps = list(known)
        return steps[min(max(steps.index(step) + by, 0), len(steps) - 1)], False

    if studio.run:
        triggers = [on_load, gr.Timer(_SECONDS_BETWEEN_LISTINGS).tick, page.follow.input]
        gr.on(
            triggers, list_again, [page.steps, page.step, page.follow], [page.steps, page.step], show_progress="hidden"
        )
        page.step.input(None, None, page.follow, js="() => false")
        for button, by in ((page.earlier, -1), (page.later, 1)):
            button.click(functools.partial(move, by), [page.steps, page.step], [page.step, page.follow], **_AT_ONCE)


def _photo(studio: Studio, page: Page, on_load: Any) -> None:
    @_explained(page.target)
    def project(
        step: Step,
        upload: str | None,
        label: str,
        space: Any,
        steps: Any,
        progress: gr.Progress = gr.Progress(),  # noqa: B008
    ) -> dict[Any, Any]:
        if not upload:
            raise InputError("Upload a photo first.")
        photo, target = studio.project(step, Path(upload), label, space, steps, progress)
        unchanged: dict[Any, Any] = {page.mix_seed: None, **dict.fromkeys(page.amounts, 0)}
        return {page.target: render("target", target), page.photo: photo, **unchanged}

    inputs = [page.step, page.upload, page.label, page.space, page.num_steps]
    outputs = [page.target, page.photo, page.mix_seed, *page.amounts]
    page.project.click(project, inputs, outputs, show_progress_on=page.target)


def _favourites(studio: Studio, page: Page, on_load: Any) -> None:
    @_explained(page.favourites)
    def draw(step: Step, kept: Kept) -> str:
        if not kept:
            return render("note", "None yet. This browser remembers the pictures that you keep.")
        return render("favourites", *studio.favourites(step, _views(kept)))

    def keep(step: Step, kept: Kept, *values: Any) -> Kept:
        view = dataclasses.asdict(_view(values))
        try:
            if len(kept) >= _MOST_FAVOURITES:
                raise InputError(f"There can be at most {_MOST_FAVOURITES} favourites. Download them, and forget some.")
            studio.picture(step, _view(values))
        except StyleGANError as error:
            gr.Warning(html.escape(str(error)))
            return kept
        return kept if view in kept else [*kept, view]

    def forget(kept: Kept, *values: Any) -> Kept:
        return [view for view in kept if View(**view) != _view(values)]

    def choose(kept: Kept, tile: gr.SelectData) -> list[Any]:
        *values, amounts = dataclasses.astuple(View(**kept[tile.index]))
        return [*values, *amounts]

    gr.on([on_load, page.step.change, page.kept.change], draw, [page.step, page.kept], page.favourites, **_REDRAWING)
    page.keep.click(keep, [page.step, page.kept, *page.view], page.kept, show_progress="hidden")
    page.forget.click(forget, [page.kept, *page.view], page.kept, **_AT_ONCE)
    page.forget_all.click(
        None, page.kept, page.kept, js="(kept) => [confirm('Forget all the favourites?') ? [] : kept]"
    )
    page.favourites.select(choose, page.kept, page.view, show_progress="hidden")


def _video(studio: Studio, page: Page, on_load: Any) -> None:
    @_explained(page.video_command)
    def make(step: Step, kept: Kept, w_frames: Any, progress: gr.Progress = gr.Progress()) -> tuple[str, Any]:  # noqa: B008
        path, command = studio.video(step, _views(kept), w_frames, progress)
        return render("commands", [command]), gr.update(value=str(path), visible=True)

    inputs = [page.step, page.kept, page.w_frames]
    page.render.click(make, inputs, [page.video_command, page.video], show_progress_on=page.video_command)


def _newest(drawing: str, wait_ms: int = 0) -> str:
    """A script that gives a drawing the controls' values as they are after a wait.

    Controls that are set together each ask for a drawing, some before the rest are set, and any may be answered last.
    """
    return f"""async (...values) => {{
      window.newest_{drawing} = values;
      await new Promise((wake) => setTimeout(wake, {wait_ms}));
      return window.newest_{drawing};
    }}"""


def _explained(place: gr.HTML, *emptied: gr.HTML) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Show the message of a failure in `place`, which must be one of the outputs."""

    def decorate(handler: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(handler)
        def explaining(*values: Any) -> Any:
            try:
                return handler(*values)
            except StyleGANError as error:
                return {place: render("message", error)} | dict.fromkeys(emptied, "")

        return explaining

    return decorate


def _view(values: tuple[Any, ...]) -> View:
    named = len(dataclasses.fields(View)) - 1
    return View(*values[:named], list(values[named:]))  # type: ignore[call-arg]


def _views(kept: Kept) -> list[View]:
    return [View(**view) for view in kept]
