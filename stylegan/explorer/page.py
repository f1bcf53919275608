"""The explorer's Gradio controls and their layout."""

from typing import Any

import gradio as gr

from stylegan.explorer.markup import render
from stylegan.explorer.snapshots import Snapshots
from stylegan.explorer.view import DIRECTIONS
from stylegan.explorer.workshop import DEFAULT_W_FRAMES
from stylegan.inference import projection, tuning
from stylegan.inference.mixing import coarse_styles
from stylegan.inference.steering import class_flag

_ON_PRESSING_A_BUTTON = """element.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-value]");
  if (button) trigger("select", { index: button.dataset.value, value: null });
});"""


class Page:
    """The explorer's page, with each Gradio control as an attribute. Create it inside a `gr.Blocks`."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._generator, self._styles = snapshots.first, list(range(snapshots.first.num_styles))
        self.turners: list[tuple[gr.Button, int]] = []  # Each turns the grid of seeds by so many pages.
        _html(render("heading", snapshots.title, snapshots.first))
        with gr.Row(elem_id="columns"):
            with gr.Column(scale=2, min_width=280, elem_id="result"):
                self.picture = _html(elem_id="picture")
                self.keep = gr.Button("Keep as a favourite", variant="primary", size="md")
                self.notice = _html(elem_id="notice", elem_classes="optional")
                self.takeaways = _html(elem_id="takeaways")
            with gr.Column(scale=3, min_width=280, elem_id="controls"):
                self._snapshots(is_run=bool(snapshots.run))
                self._sampling()
                with gr.Tabs():
                    self._seeds()
                    self._mixing()
                    self._editing()
                    self._examples()
                    self._projecting()
                    self._favourites()
                self.job = _buttons("job")
        self._memory(snapshots.identity)

    @property
    def truncation(self) -> list[Any]:
        """The class and truncation controls, in the order that `view.truncation` takes their values."""
        return [self.label, self.trunc, self.trunc_cutoff, self.class_mean]

    @property
    def view(self) -> list[Any]:
        """The controls of a View, in the order that `View.of_controls` takes."""
        mixing = self.mix_seed, self.mix_styles
        editing = self.edit_styles, self.direction, self.direction_amount, *self.amounts
        return [self.seed, self.photo, *self.truncation, *mixing, *editing]

    def _memory(self, identity: str) -> None:
        """Create the hidden components that hold each browser tab's state."""
        self.opened = _unseen()  # It is set once the tab's settings have been restored.
        self.photo, self.direction = _unseen(), _unseen()  # the ids of the chosen ones
        self.steps = _unseen()  # the steps on offer with their captions, as JSON
        self.revision = _unseen()  # the revision of the collection that this tab shows
        self.awaited = _unseen()  # the id of the job that this tab started
        self.video_shown = _unseen()
        # Where version 0.1 stored favourites. They are moved into the collection when a page opens.
        self.browser_favourites = gr.BrowserState([], storage_key=f"favourites of {identity}", secret="stylegan")

    def _snapshots(self, is_run: bool) -> None:
        with gr.Column(visible=is_run):
            with gr.Row():
                self.step = gr.Dropdown([], value=None, label="Snapshot", filterable=False, min_width=260)
                self.follow = gr.Checkbox(False, label="Follow the training")
            with gr.Row():
                self.earlier, self.later = (_button(text) for text in ("Earlier snapshot", "Later snapshot"))
            self.step_notice = _html(elem_classes="optional")

    def _sampling(self) -> None:
        generator, count = self._generator, len(self._styles)
        with gr.Row():
            self.seed = gr.Number(0, label="Seed", min_width=120)
            self.label: Any
            if generator.class_names:
                self.label = self._class_list("Class", "By seed")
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
                self.turners.append((_button("Previous"), -1))
                self.first_seed = gr.Number(0, label="First seed", container=False, min_width=80)
                self.turners.append((_button("Next"), 1))
            self.seeds = _buttons("seeds")

    def _mixing(self) -> None:
        with gr.Tab("Mix"):
            with gr.Row(elem_classes="buttons"):
                self.mix_seed = gr.Number(None, label="Mix with seed", placeholder="None", min_width=120)
                self.mixed_with = _html(elem_id="mixed-with", elem_classes="optional")
            self.mix_styles = self._style_boxes("Styles to take from it", list(coarse_styles(len(self._styles))))
            with gr.Row():
                self.turners.append((_button("Earlier seeds"), -1))
                self.unmix = _button("Stop mixing")
                self.turners.append((_button("Later seeds"), 1))
            self.mix_seeds = _buttons("mix-seeds")

    def _editing(self) -> None:
        with gr.Tab("Edit"):
            _html(render("note", "The directions along which the styles vary most, in standard deviations."))
            with gr.Row():
                self.show_sheet, self.undo = _button("Show what each does"), _button("Undo the edits")
            self.sheet = _buttons("sheet")
            with gr.Row():
                count = min(DIRECTIONS, self._generator.w_dim)
                self.amounts = [_amount(f"Direction {number}") for number in range(count)]
            self.edit_styles = self._style_boxes("Styles to move", self._styles)

    def _examples(self) -> None:
        with gr.Tab("Examples"):
            self.directions = _buttons("directions")
            self.direction_amount = _amount("Amount")
            _html(render("note", "Find the direction from one kind of image to another. About ten of each will do."))
            self.sides: list[Any] = []  # the positive side's files and class, and then the negative side's
            with gr.Row():
                for side, name in (("Toward", "positive"), ("Away from", "negative")):
                    with gr.Column(min_width=200):
                        self.sides.append(_uploads(f"{side} these images", name))
                        self.sides.append(self._class_list(f"{side} a class", "None"))
            self.direction_name = gr.Textbox("", label="Name of the direction", max_length=100)
            with gr.Row():
                self.find = gr.Button("Find the direction", variant="primary", size="md")
                self.direction_file = gr.UploadButton("Open a direction's file", size="md", elem_id="direction-file")
            self.direction_message = _html(elem_id="direction-message", elem_classes="optional")

    def _projecting(self) -> None:
        with gr.Tab("Photo"):
            self.photos = _buttons("photos")
            self.target = _html(elem_id="target", elem_classes="optional")
            self.upload = _uploads("Photos", "upload")
            with gr.Row():
                self.num_steps = _count("Steps", projection.DEFAULT_STEPS)
                self.space = gr.Radio(["w", "w+"], value="w+", label="Space", min_width=160)
            with gr.Row():
                closer = "Slower, and far closer to the photo."
                self.tune = gr.Checkbox(False, label="Tune the generator", info=closer, min_width=160)
                self.tune_steps = _count("Tuning steps", tuning.DEFAULT_STEPS)
            self.project = gr.Button("Project", variant="primary", size="md")
            self.photo_message = _html(elem_id="photo-message", elem_classes="optional")

    def _favourites(self) -> None:
        with gr.Tab("Favourites"):
            self.favourites = _buttons("favourites")
            with gr.Row():
                self.forget, self.forget_all = _button("Forget the one shown"), _button("Forget them all")
                self.bring_back = _button("Undo forgetting")
            self.favourites_notice = _html(elem_id="favourites-notice", elem_classes="optional")
            self.w_frames = _count("Frames from each to the next", DEFAULT_W_FRAMES)
            self.render = gr.Button("Make a video", variant="primary", size="md")
            self.video_message = _html(elem_id="video-message", elem_classes="optional")
            playing: dict[str, Any] = {"autoplay": True, "loop": True, "height": 320, "buttons": ["download"]}
            self.video = gr.Video(label="Video", interactive=False, visible=False, **playing)

    def _style_boxes(self, label: str, chosen: list[int]) -> gr.CheckboxGroup:
        info = "Low ones decide shape, and high ones colour and texture."
        return gr.CheckboxGroup(self._styles, value=chosen, label=label, info=info)

    def _class_list(self, label: str, no_class: str) -> gr.Dropdown:
        names = self._generator.class_names
        choices = [(no_class, ""), *((name, class_flag(self._generator, number)) for number, name in enumerate(names))]
        return gr.Dropdown(choices, value="", label=label, min_width=120, visible=bool(names))


def step_choices(captions: dict[int, str]) -> list[tuple[str, int]]:
    return [(caption, step) for step, caption in captions.items()]


def _html(value: str = "", **options: Any) -> gr.HTML:
    return gr.HTML(value, js_on_load=None, **options)


def _buttons(name: str) -> gr.HTML:
    """A `gr.HTML` component for buttons. Pressing one fires `select`, with its `data-value` as the event's index."""
    return gr.HTML("", js_on_load=_ON_PRESSING_A_BUTTON, apply_default_css=False, elem_id=name, elem_classes="optional")


def _button(text: str) -> gr.Button:
    return gr.Button(text, size="md", min_width=80)


def _amount(label: str) -> gr.Slider:
    return gr.Slider(-4, 4, 0, step=0.05, label=label, min_width=240)


def _count(label: str, default: int) -> gr.Number:
    return gr.Number(default, label=label, placeholder=str(default), min_width=100)


def _uploads(label: str, name: str) -> gr.File:
    """An upload control that leaves files undecoded. A `gr.Image` would decode them differently from training."""
    return gr.File(label=label, file_count="multiple", height=150, elem_id=name)


def _unseen() -> gr.Textbox:
    return gr.Textbox("", visible="hidden")
