"""From the trainer's state to its checkpoints. Every host makes the same calls, and host 0 writes."""

import dataclasses
import datetime
import time
from typing import Any

import jax

from stylegan import parallel
from stylegan.checkpoint import Checkpointer, check_replicas
from stylegan.gan.state import State
from stylegan.training import health
from stylegan.training.plan import Plan
from stylegan.training.reporting import Reporter

BEST = "best"


@dataclasses.dataclass
class Saving:
    plan: Plan
    checkpoints: Checkpointer
    reporter: Reporter
    evaluation: dict[str, Any]  # what evaluating has found so far, which is saved beside the state

    def periodic(self, state: State) -> None:
        """While the weights are in doubt this does nothing, and the save stays due."""
        if not health.in_doubt(state):
            self._save(state)

    def best(self, state: State) -> str:
        return self._save(state, name=BEST, required=True)

    def last(self, state: State) -> str:
        """Weights in doubt go to a named file, which a resume takes but which rotates no good checkpoint out."""
        health.check(state, int(parallel.unreplicate(state.step)))
        return self._save(state, name="in-doubt" if health.in_doubt(state) else None, required=True)

    def _save(self, state: State, **options: Any) -> str:
        step, started = int(parallel.unreplicate(state.step)), time.monotonic()
        check_replicas(state.entries(), step, between_hosts=True)
        descriptions = {
            "config": self.plan.config.model_dump(),
            "architecture": dataclasses.asdict(self.plan.recipe.architecture),
            "dataset": self.plan.dataset.info.to_dict(),
            **({"evaluation": self.evaluation} if self.evaluation else {}),
        }
        date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        meta = self.reporter.meta() | {"date": date, "platform": platform(self.plan)}
        self.reporter.before_save()
        path = self.checkpoints.save(step, state.entries() | descriptions, meta=meta, **options)
        self.reporter.after_save(time.monotonic() - started)
        return path


def platform(plan: Plan) -> str:
    """What a bit-for-bit resume depends on, beyond the state."""
    devices = f"{parallel.device_count()} × {jax.local_devices()[0].device_kind}"
    hosts = f" on {parallel.host_count()} hosts" if parallel.host_count() > 1 else ""
    return f"{devices}{hosts} in {plan.recipe.compute.precision} with JAX {jax.__version__}"
