"""The explorer's controls, and where they stand."""

from typing import Any

import gradio as gr

from stylegan.explorer.markup import render
from stylegan.explorer.studio import Studio
from stylegan.explorer.view import DIRECTIONS
from stylegan.inference.mixing import coarse_styles
from stylegan.inference.steering import class_flag

_ON_CHOOSING_A_TILE = """element.addEventListener("click", ({ target }) => {
  const tile = target.closest(".tiles button");
  if (tile) trigger("select", { index: Number(tile.dataset.value), value: null });
});"""


class Page:
    """Make it inside a `gr.Blocks`."""

    def __init__(self, studio: Studio) -> None:
        self._studio, self._generator = studio, studio.first
        self._styles = list(range(studio.first.num_styles))
        self.photo = gr.State(None)
        # The secret protects nothing. Gradio would draw a new one at each start, and so lose the favourites.
        self.kept = gr.BrowserState([], storage_key=f"favourites of {studio.identity}", secret="stylegan")
        _html(render("heading", studio.title, studio.first))
        with gr.Row(elem_id="columns"):
            with gr.Column(scale=2, min_width=280, elem_id="result"):
                self.picture = _html(elem_id="picture")
                self.keep = gr.Button("Keep as a favourite", variant="primary", size="md")
                self.takeaways = _html(elem_id="takeaways")
            with gr.Column(scale=3, min_width=280, elem_id="controls"):
                self._snapshots()
                self._sampling()
                with gr.Tabs():
                    self._seeds()
                    self._mixing()
                    self._editing()
                    self._projecting()
                    self._favourites()

    @property
    def truncation(self) -> list[Any]:
        """In the order of the arguments of `view.truncation`."""
        return [self.label, self.trunc, self.trunc_cutoff, self.class_mean]

    @property
    def view(self) -> list[Any]:
        """In the order of a View's fields, with the amounts one by one."""
        mixing = self.mix_seed, self.mix_styles
        return [self.seed, self.photo, *self.truncation, *mixing, self.edit_styles, *self.amounts]

    def _snapshots(self) -> None:
        studio = self._studio
        steps = studio.steps()
        self.steps = gr.State(steps)
        with gr.Column(visible=bool(studio.run)):
            with gr.Row():
                self.step = gr.Dropdown(
                    step_choices(steps), value=studio.first_step, label="Snapshot", filterable=False
                )
                self.follow = gr.Checkbox(studio.first_step == max(steps, default=-1), label="Follow the training")
            with gr.Row():
                self.earlier, self.later = (_button(text) for text in ("Earlier snapshot", "Later snapshot"))

    def _sampling(self) -> None:
        generator, count = self._generator, len(self._styles)
        with gr.Row():
            self.seed = gr.Number(0, label="Seed", min_width=120)
            self.label: Any
            if names := generator.class_names:
                choices = [(name, class_flag(generator, number)) for number, name in enumerate(names)]
                self.label = gr.Dropdown([("By seed", ""), *choices], value="", label="Class", min_width=120)
            else:
                hint, is_shown = "By seed, or as in 3 or 0.5,0.5", bool(generator.label_dim)
                self.label = gr.Textbox("", label="Class", placeholder=hint, visible=is_shown, min_width=120)
        with gr.Row():
            self.trunc = gr.Slider(0, 1.5, 1, step=0.01, label="Truncation ψ", min_width=260)
            self.trunc_cutoff = gr.Slider(0, count, count, step=1, label="Cutoff", min_width=260)
            self.class_mean = gr.Checkbox(
                False, label="Toward the class's mean", visible=bool(generator.label_dim), min_width=220
            )

    def _seeds(self) -> None:
        with gr.Tab("Seeds"):
            with gr.Row(elem_classes="buttons"):
                self.previous = _button("Previous")
                self.first_seed = gr.Number(0, label="First seed", container=False, min_width=80)
                self.next = _button("Next")
            self.seeds = _html(elem_id="seeds", script=_ON_CHOOSING_A_TILE)

    def _mixing(self) -> None:
        with gr.Tab("Mix"):
            self.mix_seed = gr.Number(None, label="Mix with seed", placeholder="None")
            self.mix_styles = self._style_boxes("Styles to take from it", list(coarse_styles(len(self._styles))))

    def _editing(self) -> None:
        with gr.Tab("Edit"):
            _html(render("note", "The directions along which the styles vary most, in standard deviations."))
            self.edit_styles = self._style_boxes("Styles to move", self._styles)
            with gr.Row():
                self.amounts = [
                    gr.Slider(-4, 4, 0, step=0.05, label=f"Direction {number}", min_width=240)
                    for number in range(min(DIRECTIONS, self._generator.w_dim))
                ]
            self.undo = _button("Undo the edits")

    def _projecting(self) -> None:
        with gr.Tab("Photo"):
            self.upload = gr.File(label="Photo", height=150, elem_id="upload")  # gr.Image would decode it.
            with gr.Row():
                self.num_steps = gr.Number(300, label="Steps", min_width=100)
                self.space = gr.Radio(["w", "w+"], value="w", label="Space", min_width=160)
            self.project = gr.Button("Project", variant="primary", size="md")
            self.target = _html(elem_id="target", min_height=80)

    def _favourites(self) -> None:
        with gr.Tab("Favourites"):
            self.favourites = _html(elem_id="favourites", script=_ON_CHOOSING_A_TILE)
            with gr.Row():
                self.forget, self.forget_all = (_button(text) for text in ("Forget the one shown", "Forget them all"))
            self.w_frames = gr.Number(60, label="Frames from each to the next")
            self.render = gr.Button("Make a video", variant="primary", size="md")
            self.video_command = _html(elem_id="video-command", min_height=80)
            self.video = gr.Video(
                label="Video",
                interactive=False,
                visible=False,
                autoplay=True,
                loop=True,
                height=320,
                buttons=["download"],
            )

    def _style_boxes(self, label: str, chosen: list[int]) -> gr.CheckboxGroup:
        info = "Low ones decide shape, and high ones colour and texture."
        return gr.CheckboxGroup(self._styles, value=chosen, label=label, info=info)


def step_choices(steps: dict[int, str]) -> list[tuple[str, int]]:
    return [(caption, step) for step, caption in steps.items()]


def _html(value: str = "", script: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(value, js_on_load=script, apply_default_css=not script, **options)


def _button(text: str) -> gr.Button:
    return gr.Button(text, size="md", min_width=80)
