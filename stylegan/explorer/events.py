"""Event handlers for the explorer's quick controls: the picture, seeds, snapshots, edits and favourites."""

import dataclasses
import hashlib
import json
from typing import Any

import gradio as gr
import numpy as np

from stylegan.errors import InputError
from stylegan.explorer.collection import MOST_FAVOURITES
from stylegan.explorer.markup import render
from stylegan.explorer.page import Page, step_choices
from stylegan.explorer.snapshots import Step
from stylegan.explorer.studio import SEEDS_A_PAGE, Studio
from stylegan.explorer.view import View, truncation
from stylegan.explorer.wiring import AT_ONCE, EACH_CLICK, REDRAWING, explained, newest
from stylegan.inference.arguments import LAST_SEED

_SECONDS_BETWEEN_LISTINGS = 3
_AFTER_THE_PICTURE_MS = 300


def connect(studio: Studio, page: Page, on_load: Any) -> None:
    _opening(studio, page, on_load)
    for part in (_picture, _seeds, _snapshots, _edits, _photos, _favourites):
        part(studio, page)


def _opening(studio: Studio, page: Page, on_load: Any) -> None:
    """Set up page loading: restore the tab's last settings, choose the run's opening step, and draw everything."""

    @explained(page.notice)
    def begin(in_browser: list[dict[str, Any]] | None, *values: Any) -> dict[Any, Any]:
        for fields in in_browser or []:  # Version 0.1 kept favourites in the browser, each with its photo's styles.
            photo = fields["photo"] and studio.collection.add_photo(
                fields["photo"]["name"], np.array(fields["photo"]["w"])
            )
            studio.collection.keep(dataclasses.replace(View(**fields), photo=photo or ""))
        step, captions = studio.snapshots.opening_step(), studio.snapshots.captions()
        return dict(zip(page.view, values, strict=True)) | {
            page.step: gr.update(choices=step_choices(captions), value=step),
            page.steps: json.dumps(list(captions.items())),
            page.follow: step == max(captions, default=-1),
            page.browser_favourites: [],
            page.opened: "yes",
        }

    restore = f"""(inBrowser, ...values) => {{
      const saved = JSON.parse(sessionStorage.getItem("{_storage_key(studio)}"));
      window.restored = true;
      return [inBrowser, ...(saved ?? values.slice(0, {len(page.view)}))];
    }}"""
    outputs = [*page.view, page.step, page.steps, page.follow, page.browser_favourites, page.opened, page.notice]
    on_load(begin, [page.browser_favourites, *page.view], outputs, js=restore, **AT_ONCE)


def _storage_key(studio: Studio) -> str:
    """The sessionStorage key for a tab's settings.

    The key depends on the network, since an explorer for a different network may later run on the same port.
    """
    return hashlib.sha256(ascii((studio.snapshots.identity, studio.first)).encode()).hexdigest()


def _picture(studio: Studio, page: Page) -> None:
    @explained(page.picture, page.takeaways)
    def draw(step: Step, *values: Any) -> list[str]:
        picture = studio.picture(step, View.of_controls(values))
        return [*(render(part, picture) for part in ("picture", "takeaways", "mixed_with", "target")), ""]

    inputs, outputs = [page.step, *page.view], [page.picture, page.takeaways, page.mixed_with, page.target, page.notice]
    settings = f"JSON.stringify(values.slice(1, {len(inputs)}))"
    remember = f'if (window.restored) sessionStorage.setItem("{_storage_key(studio)}", {settings});'
    _on_change([page.opened, *inputs], draw, inputs, outputs, js=newest("picture", first=remember))
    page.seed.input(None, None, page.photo, js="() => ''")


def _seeds(studio: Studio, page: Page) -> None:
    @explained(page.seeds, page.mix_seeds)
    def draw(step: Step, first: Any, label: str, trunc: float, cutoff: int, class_mean: bool) -> list[str]:
        steering = truncation(label, trunc, cutoff, class_mean, studio.first.num_styles)
        return [render("tiles", studio.seeds(step, first, steering))] * 2

    def choose(tile: gr.SelectData) -> tuple[int, str]:
        return int(str(tile.index)), ""

    def choose_to_mix(tile: gr.SelectData) -> int:
        return int(str(tile.index))

    inputs: list[Any] = [page.step, page.first_seed, *page.truncation]
    waiting = newest("seeds", _AFTER_THE_PICTURE_MS)
    _on_change([page.opened, *inputs], draw, inputs, [page.seeds, page.mix_seeds], js=waiting)
    for button, pages in page.turners:
        # The browser turns the page by itself. Quick clicks would all send the server the same first seed.
        turn = f"(first) => Math.min(Math.max(Math.floor(first ?? 0) + {pages * SEEDS_A_PAGE}, 0), {LAST_SEED})"
        button.click(None, page.first_seed, page.first_seed, js=turn, trigger_mode="multiple")
    page.seeds.select(choose, None, [page.seed, page.photo], **EACH_CLICK)
    page.mix_seeds.select(choose_to_mix, None, page.mix_seed, **EACH_CLICK)
    page.unmix.click(None, None, page.mix_seed, js="() => [null]")


def _snapshots(studio: Studio, page: Page) -> None:
    def list_again(known: str, step: int, follows: bool) -> Any:
        if not known or not (captions := studio.snapshots.captions()):
            return gr.skip()
        wanted = max(captions) if follows else min(captions, key=lambda other: abs(other - step))
        listed, note = json.dumps(list(captions.items())), ""
        if (listed, wanted) == (known, step):
            return gr.skip()
        if wanted != step and not follows:
            note = render("status", f"The run no longer keeps step {step:,}. This is the nearest, step {wanted:,}.")
        # A value is sent only if it changes, since the user may be choosing one just now.
        return listed, gr.update(choices=step_choices(captions)) | ({} if wanted == step else {"value": wanted}), note

    if studio.snapshots.run:
        triggers = [gr.Timer(_SECONDS_BETWEEN_LISTINGS).tick, page.follow.input]
        outputs = [page.steps, page.step, page.step_notice]
        gr.on(triggers, list_again, [page.steps, page.step, page.follow], outputs, **REDRAWING)
        page.step.input(None, None, page.follow, js="() => false")
        for button, by in ((page.earlier, -1), (page.later, 1)):
            move = f"""(listed, step) => {{
              const steps = JSON.parse(listed).map(([each]) => each);
              return [steps[steps.indexOf(step) + {by}] ?? step, false];
            }}"""
            button.click(None, [page.steps, page.step], [page.step, page.follow], js=move, trigger_mode="multiple")


def _edits(studio: Studio, page: Page) -> None:
    @explained(page.sheet)
    def draw_sheet(step: Step, *values: Any) -> str:
        return render("tiles", studio.principal_directions(step, View.of_controls(values)))

    def set_slider(tile: gr.SelectData) -> dict[Any, float]:
        number, amount = str(tile.index).split(":")
        return {page.amounts[int(number)]: float(amount)}

    @explained(page.directions)
    def draw_directions(step: Step, chosen: str) -> tuple[str, Any]:
        shown = render("directions", studio.directions(step), chosen, studio.collection.directions().get(chosen))
        return shown, gr.update(interactive=bool(chosen))

    def undo() -> dict[Any, Any]:
        return {page.direction: ""} | dict.fromkeys(sliders, 0)

    sliders = [page.direction_amount, *page.amounts]
    page.show_sheet.click(draw_sheet, [page.step, *page.view], page.sheet, **REDRAWING)
    page.sheet.select(set_slider, None, page.amounts, **EACH_CLICK)
    page.undo.click(undo, None, [page.direction, *sliders], **AT_ONCE)
    inputs = [page.step, page.direction]
    _on_change([page.revision, *inputs], draw_directions, inputs, [page.directions, page.direction_amount])
    page.directions.select(_value_of, None, page.direction, **EACH_CLICK)


def _photos(studio: Studio, page: Page) -> None:
    @explained(page.photos)
    def draw(step: Step, chosen: str) -> str:
        return render("tiles", studio.photos(step), chosen)

    _on_change([page.revision, page.photo], draw, [page.step, page.photo], [page.photos])
    page.photos.select(_value_of, None, page.photo, **EACH_CLICK)


def _favourites(studio: Studio, page: Page) -> None:
    collection = studio.collection

    @explained(page.favourites)
    def draw(step: Step) -> str:
        return render("favourites", *studio.favourites(step), collection.folder)

    def told(text: str) -> tuple[str, str]:
        return render("status", f"{text} Favourites: {len(collection.favourites())}."), collection.revision()

    @explained(page.notice)
    def keep(step: Step, *values: Any) -> tuple[str, str]:
        if len(collection.favourites()) >= MOST_FAVOURITES:
            raise InputError(f"There can be at most {MOST_FAVOURITES} favourites. Download them, and forget some.")
        studio.scene(step, view := View.of_controls(values))  # A view that cannot be drawn is refused.
        collection.keep(view)
        return told("Kept.")

    @explained(page.favourites_notice)
    def forget(*values: Any) -> tuple[str, str]:
        collection.forget(
            ids := [key for key, view in collection.favourites().items() if view == View.of_controls(values)]
        )
        return told("Forgotten." if ids else "The picture shown is not a favourite.")

    @explained(page.favourites_notice)
    def forget_all() -> tuple[str, str]:
        collection.forget(list(collection.favourites()))
        return told("All forgotten.")

    @explained(page.favourites_notice)
    def bring_back() -> tuple[str, str]:
        return told(f"Brought back {collection.bring_back()}.")

    def choose(tile: gr.SelectData) -> Any:
        view = collection.favourites().get(str(tile.index))
        return view.controls() if view else gr.skip()

    _on_change([page.revision, page.step], draw, [page.step], [page.favourites])
    page.keep.click(keep, [page.step, *page.view], [page.notice, page.revision], **REDRAWING)
    outputs = [page.favourites_notice, page.revision]
    page.forget.click(forget, page.view, outputs, **AT_ONCE)
    page.forget_all.click(forget_all, None, outputs, **AT_ONCE)
    page.bring_back.click(bring_back, None, outputs, **AT_ONCE)
    page.favourites.select(choose, None, page.view, **EACH_CLICK)


def _on_change(controls: list[Any], draw: Any, inputs: list[Any], outputs: list[Any], js: str | None = None) -> None:
    gr.on([control.change for control in controls], draw, inputs, outputs, js=js, **REDRAWING)


def _value_of(tile: gr.SelectData) -> str:
    return str(tile.index)
