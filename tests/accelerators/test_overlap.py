"""The trainer queues each step while the devices are still at work on the one before."""

import collections
import contextlib
import threading

import jax
from jax.experimental import io_callback

import stylegan
from stylegan import parallel
from stylegan.gan.step import TrainingStep
from stylegan.parallel.devices import AXIS
from tests import fake
from tests.tiny import PATIENCE_SECONDS

STEPS = 6


def test_a_step_that_lasts_until_the_next_is_queued_does_not_hold_up_the_trainer(workplace):
    is_queued, overlapped = collections.defaultdict(threading.Event), {}

    def device_work(step, device):
        # Only one device waits, since JAX needs a free thread of theirs to queue work with.
        if int(device) == 0 and (step := int(step)) + 1 < STEPS:
            overlapped[step] = is_queued[step + 1].wait(PATIENCE_SECONDS / 60)
        return True

    def update(state, *_):
        done = io_callback(device_work, jax.ShapeDtypeStruct((), bool), state.step, jax.lax.axis_index(AXIS))
        return jax.tree.map(lambda leaf: leaf * done.astype(leaf.dtype), state), done

    class Step(TrainingStep):
        """The real step with one main phase, as `fast` has, whose work happens off the host's thread."""

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.intervals = {next(iter(self.intervals)): 1}
            self._updates = dict.fromkeys(self.intervals, parallel.on_devices(update, donate=(0,)))

        def inputs(self, phase, batch):
            return {}

        def __call__(self, state, batch, step):
            is_queued[step].set()
            return super().__call__(state, batch, step)

    with contextlib.chdir(workplace.path), fake.faking(Step):
        stylegan.train(stylegan.load_config("tiny.yaml", {"train.steps": STEPS, "log.every_steps": 100}))
    assert overlapped == dict.fromkeys(range(STEPS - 1), True)
