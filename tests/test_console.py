import re

from stylegan import console


def test_a_long_job_says_how_far_it_is_and_the_time_left_in_a_log_file(monkeypatch, capsys):
    monkeypatch.setattr(console, "PLAIN_LINE_SECONDS", 0)
    with console.progress("Scoring", 2000) as advance:
        advance(500)
    assert re.fullmatch(r"Scoring: 500 of 2,000, 0:00:\d\d left\n", capsys.readouterr().err)
