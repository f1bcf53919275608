import os
import re
import subprocess
import sys

from stylegan import console
from tests.tiny import environment


def test_a_long_job_says_how_far_it_is_and_the_time_left_in_a_log_file(monkeypatch, capsys):
    monkeypatch.setattr(console, "PLAIN_LINE_SECONDS", 0)
    with console.progress("Scoring", 2000) as advance:
        advance(500)
    assert re.fullmatch(r"Scoring: 500 of 2,000, 0:00:\d\d left\n", capsys.readouterr().err)


def test_text_that_cannot_be_written_leaves_the_exit_status_as_it_was():
    script = "from stylegan.console import console; console.print('Saved.'); raise SystemExit(75)"
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed_pipe:
        assert subprocess.run([sys.executable, "-c", script], env=environment(1), stderr=closed_pipe).returncode == 75
