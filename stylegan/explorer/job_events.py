"""Event handlers for the explorer's slow work. They start a job, and every open tab polls for progress and results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from stylegan.explorer.collection import Collection
from stylegan.explorer.jobs import Jobs, Work
from stylegan.explorer.markup import render
from stylegan.explorer.page import Page
from stylegan.explorer.snapshots import Step
from stylegan.explorer.studio import TRIAL_AMOUNT
from stylegan.explorer.wiring import AT_ONCE, EACH_CLICK, explained
from stylegan.explorer.workshop import Workshop

_SECONDS_BETWEEN_POLLS = 1


def connect(workshop: Workshop, jobs: Jobs, collection: Collection, page: Page) -> None:
    def starts(trigger: Any, prepare: Callable[..., Work], inputs: list[Any], message: gr.HTML) -> None:
        @explained(message)
        def start(*values: Any) -> tuple[str, str, str]:
            job = jobs.start(prepare(*values))
            return "", job.id, render("job", job)

        trigger(start, inputs, [message, page.awaited, page.job], **AT_ONCE)

    def project(step: Step, files: Any, label: str, space: Any, steps: Any, tunes: bool, tune_steps: Any) -> Work:
        return workshop.project(step, _paths(files), label, space, steps, tunes and tune_steps)

    def find(step: Step, name: str, toward: Any, toward_class: str, away: Any, away_class: str) -> Work:
        return workshop.find_direction(step, name, (_paths(toward), toward_class), (_paths(away), away_class))

    def take(file: dict[str, Any]) -> Work:
        return workshop.import_direction(*_paths([file]))

    photo_settings = [page.upload, page.label, page.space, page.num_steps, page.tune, page.tune_steps]
    starts(page.project.click, project, [page.step, *photo_settings], page.photo_message)
    starts(page.find.click, find, [page.step, page.direction_name, *page.sides], page.direction_message)
    starts(page.direction_file.upload, take, [page.direction_file], page.direction_message)
    starts(page.render.click, workshop.video, [page.step, page.w_frames], page.video_message)
    _polling(workshop, jobs, collection, page)


def _polling(workshop: Workshop, jobs: Jobs, collection: Collection, page: Page) -> None:
    def poll(opened: str, bar: str, revision: str, awaited: str, video_shown: str) -> Any:
        """Send a browser tab the changes to the job, the collection and the video since its last poll.

        A finished job's photo or direction is selected only in the tab that started the job.
        """
        job, changes = jobs.latest, dict[Any, Any]()
        if job and job.id == awaited and (outcome := job.outcome):
            changes[page.awaited] = ""
            if outcome.photo:
                changes |= {page.photo: outcome.photo, page.mix_seed: None}
                changes |= dict.fromkeys([page.direction_amount, *page.amounts], 0)
            if outcome.direction:
                changes |= {page.direction: outcome.direction, page.direction_amount: TRIAL_AMOUNT}
        if (now := render("job", job)) != bar:
            changes[page.job] = now
        if (now := collection.revision()) != revision:
            changes[page.revision] = now
        if (video := workshop.last_video) and (now := video.path.parent.name) != video_shown:
            player = gr.update(value=str(video.path), visible=True)
            changes |= {page.video_shown: now, page.video: player, page.video_message: render("command", video.command)}
        return changes if opened and changes else gr.skip()

    def end(button: gr.SelectData) -> str:
        jobs.end(str(button.index))
        return render("job", jobs.latest)

    inputs = [page.opened, page.job, page.revision, page.awaited, page.video_shown]
    outputs = [*inputs[1:], *page.view, page.video, page.video_message]
    gr.on([page.opened.change, gr.Timer(_SECONDS_BETWEEN_POLLS).tick], poll, inputs, outputs, **AT_ONCE)
    page.job.select(end, None, page.job, **EACH_CLICK)


def _paths(uploads: list[dict[str, Any]] | None) -> list[Path]:
    """The paths of uploaded files. Gradio has already checked that each lies in its upload folder."""
    return [Path(upload["path"]) for upload in uploads or []]
