import json

import pytest

from stylegan.tracking.health import Health
from stylegan.tracking.variety import Variety
from tests.tracking.runs import FID, pictures, row

WON, HIGH_P = {"loss/D": 0.01}, {"augment/p": 0.99}
ALIKE = pictures(1, 4).repeat(4, axis=0)  # One picture a class.


def warned_at(run):
    events = map(json.loads, (run.path / "events.jsonl").read_text().splitlines())
    return [event["step"] for event in events if event["kind"] == "warning"]


def log(logger, first, last, changes=None):
    for step in range(first, last + 1, 50):
        logger.log(row(step, changes))


@pytest.mark.parametrize(("trouble", "words"), [(WON, "discriminator has won"), (HIGH_P, "p has stayed near 1")])
def test_lasting_trouble_is_named_once_in_a_while_and_shown_in_the_report(run, caplog, trouble, words):
    with run.start() as logger:
        log(logger, 50, 7000, trouble)
    assert warned_at(run) == [1000, 6000] and caplog.text.count(words) == 2 and "train.r1_gamma" in caplog.text
    assert run.page().text.count(words) == 1


@pytest.mark.parametrize(
    ("at_chance", "loss", "has_won"), [(2, 0.12, True), (0.693, 0.07, False), (0.693, 0.04, True), (0, -3, False)]
)
def test_the_discriminators_loss_is_judged_against_that_of_guessing(run, at_chance, loss, has_won):
    """As with the hinge, the relativistic and Wasserstein's loss."""
    health = Health(run.config(), [row(step, {"loss/D": loss}) for step in range(980, 1000)], {}, at_chance)
    assert bool(health.check_row(row(1000, {"loss/D": loss}))) == has_won


def test_the_first_steps_a_bad_moment_and_a_fixed_p_are_no_cause_for_alarm(run, caplog):
    with run.start() as logger:
        for step in range(10, 500, 10):
            logger.log(row(step, WON | HIGH_P))
            logger.amend(step, {FID: float(step)})
            run.preview(logger, step, ALIKE)
        log(logger, 500, 2000, {"augment/p": 0.5})
        log(logger, 2050, 2150, WON | HIGH_P)
    with run.start(2150, augment={"mode": "fixed", "p": 1}) as logger:
        log(logger, 2200, 4000, {"augment/p": 1.0})
    assert not caplog.records


def test_restarts_neither_hide_trouble_nor_repeat_the_warning(run):
    for step in range(1000, 2000, 100):
        with run.start(step) as logger:
            log(logger, step + 50, step + 100, WON)
    assert warned_at(run) == [1500]


def test_going_back_withdraws_the_later_warnings(run):
    with run.start() as logger:
        log(logger, 50, 1000, WON)
    assert "has won" in run.page().text
    with run.start(100):
        pass
    assert "has won" not in run.page().text


@pytest.mark.parametrize(
    ("name", "values", "is_worsening"),
    [
        (FID, [50, 20, 22, 25, 30], True),
        (FID, [50, 40, 30, 25, 20], False),
        (FID, [50, 20, 20.1, 20.2, 20.3], False),
        (FID, [50, 20, 26, 22, 30], False),
        ("kid/inception/2000", [0.1, -0.0002, 0, 0.0001, 0.0003], False),
        ("recall/inception/2000", [0.1, 0.5, 0.4, 0.3, 0.2], True),
        ("recall/inception/2000", [0.1, 0.2, 0.3, 0.4, 0.5], False),
        ("precision/inception/2000", [0.9, 0.8, 0.7, 0.6, 0.5], False),
    ],
)
def test_a_score_that_keeps_worsening_is_noticed_across_restarts(run, caplog, name, values, is_worsening):
    for index, value in enumerate(values):
        with run.start(1000 * index) as logger:
            if index:
                logger.amend(1000 * index, {name: values[index - 1]})
            logger.amend(1000 * (index + 1), {name: value})
    assert warned_at(run) == ([5000] if is_worsening else [])
    assert (f"Its best was {values[1]}, at step 2000" in caplog.text) == is_worsening


@pytest.mark.parametrize(("before", "step"), [(pictures(2), 3000), (ALIKE, 5000)], ids=["collapsed", "never varied"])
def test_samples_that_look_alike_are_noticed_across_restarts(run, caplog, before, step):
    for index, fakes in enumerate([before, *[ALIKE] * 4]):
        with run.start(1000 * index) as logger:
            run.preview(logger, 1000 * (index + 1), fakes)
    assert warned_at(run) == [step] and "look alike" in caplog.text


def test_a_class_that_stays_collapsed_is_named(run, caplog):
    with run.start() as logger:
        for step, names in ((1000, ("tulip",)), (1250, ("rose",)), (1500, ("daisy", "rose"))):
            logger.measured(step, Variety(collapsed_classes=names), is_healthy=True)
    assert warned_at(run) == [1500] and "The samples of rose have collapsed" in caplog.text


def test_a_score_that_worsens_within_its_standard_error_is_no_cause_for_alarm(run):
    with run.start() as logger:
        for index, value in enumerate([20, 22, 25, 30], 1):
            logger.amend(1000 * index, {FID: value, f"{FID}/error": 6})
    assert warned_at(run) == []
