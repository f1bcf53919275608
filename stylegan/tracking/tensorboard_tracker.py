"""Logging to TensorBoard, in one event file per launch. Only a `SubprocessTracker`'s process imports tensorboardX."""

import contextlib
import io
import itertools
import os
import struct
import textwrap
import time
from pathlib import Path
from typing import Any

import yaml

from stylegan.run_files import RunFiles
from stylegan.tracking.history import Row
from stylegan.tracking.tracker import Start, reduced_preview

_FLUSH_SECONDS = 5


class TensorBoardTracker:
    def __init__(self, start: Start) -> None:
        # `SummaryWriter` writes in a thread, where a full disk goes unreported and then blocks its caller for ever.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.summary import text

        folder = RunFiles(Path(start.run_dir)).tensorboard
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*"):
            _cut_after(start.step, earlier)
        self._event, self._flushed = Event, time.monotonic()
        self._writer = EventsWriter(str(folder / "events"), f".{os.getpid()}")
        # A running TensorBoard has already read the events that were cut. A session start makes it discard them.
        self._write(start.step + 1, session_log=SessionLog(status=SessionLog.START))
        listing = textwrap.indent(yaml.safe_dump(start.config, sort_keys=False), "    ")  # a Markdown code block
        self._write(start.step + 1, summary=text("config", listing))

    def scalars(self, step: int, values: Row) -> None:
        self._write(step, summary={"value": [{"tag": name, "simple_value": value} for name, value in values.items()]})

    def preview(self, step: int, path: str) -> None:
        if not (picture := reduced_preview(path)):
            return
        picture.save(png := io.BytesIO(), "PNG", compress_level=3)
        shape = {"height": picture.height, "width": picture.width, "colorspace": len(picture.getbands())}
        image = {**shape, "encoded_image_string": png.getvalue()}
        self._write(step, summary={"value": [{"tag": "samples", "image": image}]})

    def close(self, exit_status: int) -> None:
        self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        self._writer.write_event(self._event(wall_time=time.time(), step=step, **content))
        if time.monotonic() - self._flushed >= _FLUSH_SECONDS:
            self._writer.flush()
            self._flushed = time.monotonic()


def _cut_after(step: int, path: Path) -> None:
    """Truncate an earlier start's event file after `step`, or TensorBoard would go on showing the abandoned steps."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    with path.open("r+b") as file, contextlib.suppress(DecodeError):
        # A record is a length, a checksum, the event and a checksum. In our files the second is a session's start.
        for number in itertools.count():
            start, header = file.tell(), file.read(12)
            if len(header) < 12:
                return
            event = Event.FromString(file.read(min(struct.unpack("<Q", header[:8])[0], 2**30) + 4)[:-4])
            if number == 1 and not event.HasField("session_log"):
                return
            if event.step > step:
                file.truncate(start)
                return
