"""A run from start to end: restore or start, then step, report, save, evaluate, stop."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config, keys
from stylegan.config.derive import check_batch
from stylegan.config.loading import to_yaml
from stylegan.console import progress
from stylegan.data import Batch, batches
from stylegan.errors import FolderLostError, InputError, StyleGANError
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import state_template
from stylegan.gan.step import TrainingStep
from stylegan.networks.compute import was_accelerated
from stylegan.networks.discriminator import block_layers
from stylegan.training.callback_guard import Guard
from stylegan.training.callbacks import Outcome
from stylegan.training.callbacks.log import Log
from stylegan.training.command import Command
from stylegan.training.divergence import Divergence
from stylegan.training.estimate import Estimate
from stylegan.training.evaluating import Evaluate
from stylegan.training.host_sync import HostSync, check_same_config, joined_hosts
from stylegan.training.interval import IntervalMeans
from stylegan.training.preemption import Preemption, Stopped
from stylegan.training.preview import Preview
from stylegan.training.protection import Protection
from stylegan.training.resolved_config import changed_hyperparameters, last_step
from stylegan.training.resume import Progress, ResumeSource
from stylegan.training.run import Clock, Run
from stylegan.training.saving import Checkpoint
from stylegan.training.start import Request, Start

log = logging.getLogger(__name__)

_MEMORY_ADVICE = "Set a smaller train.micro_batch, or train.remat to true. Both keep the batch as it is."


def train(request: Request, preemption: Preemption) -> tuple[int, bool]:
    """Start or resume a run, and train it. Returns the step reached and whether it is finished, or raises `Stopped`."""
    config = request.config
    check_batch(config)
    with joined_hosts(config, preemption), runtime.explaining_out_of_memory(_MEMORY_ADVICE):
        check_same_config(config, go_back_to=request.go_back_to, loss=request.extensions.loss_name)
        start = Start.plan(request)
        start.check_health()
        if start.own and start.is_finished():
            start.tidy_finished()
            log.info("The run is finished, at step %d. Raise train.steps or train.kimg to go on.", start.own.step)
            return start.own.step, True

        # Whatever can be refused comes before the first write.
        trainer = Trainer(run := _new_run(start), preemption)
        log.info("Expect %s.", _estimate(run.config, run.step_config, start.source.progress))
        runtime.cache_compilations()
        with run.dir.claim(start.go_back_to):
            start.carry_out()
            meta = _restore(run, start.source)
            trainer.checkpoint.save_sooner_if_starts_are_short(did_save_sooner=meta.get("hurried", False))
            del start  # It may hold a whole network.
            trainer.train()
    for guard in run.guards:
        if guard.error:
            raise guard.error
    if trainer.hosts.is_preempted and not run.is_finished:
        raise preemption.stopped()
    return run.step, run.is_finished


class Trainer:
    """The training loop, with its previews, logging, saving and evaluation. The constructor writes no file."""

    def __init__(self, run: Run, preemption: Preemption) -> None:
        self.run, self.preemption, self.hosts = run, preemption, HostSync(run, preemption)
        self.take_step = TrainingStep(run.step_config, Hyperparameters.from_config(run.config))
        self.preview = Preview(run)
        logger = Log(run, self.preview)
        self.divergence = Divergence(run, logger)
        self.checkpoint = Checkpoint(run, logger, self.divergence)
        evaluates = run.config.eval.every_steps or run.config.eval.copy_check
        self.evaluate = Evaluate(run, self.checkpoint) if evaluates else None
        run.callbacks.append(logger)

    def train(self) -> None:
        run = self.run
        outcome: Outcome = "failed"
        try:
            if parallel.is_main_process():
                self.preview.write_reals()  # The first report shows them.
            run.emit("on_start")
            self.take_step.start_at(run.step, int(parallel.unreplicate(run.state.images_seen)))
            with run.clock.paused():
                self._compile()
            with self._batches() as data:
                self.preemption.begin_training(run.config.train.max_minutes)
                self._loop(data)
            saved = self.checkpoint.save_last()
            if not any(guard.error for guard in run.guards):
                outcome = "finished" if run.is_finished else "stopped"
                run.exit_status = self.preemption.status if self.hosts.is_preempted and not run.is_finished else 0
        except Stopped:
            outcome, run.exit_status = "stopped", self.preemption.status
            raise
        except FolderLostError as error:
            raise FolderLostError(f"{error} {self.checkpoint.rescue()}") from None
        except StyleGANError as error:
            run.exit_status = error.exit_status
            raise
        finally:
            self.preview.close()
            run.dir.record.close(wait=outcome == "finished")
            run.emit("on_end", outcome)
        if run.is_finished:
            log.info("Finished at step %d. Saved %s.", run.step, saved)
            log.info("See %s, and %s.", run.dir.files.preview(run.step), run.dir.files.report)
        else:
            log.info("Stopped by %s. Saved %s. %s", self.hosts.stop, saved, self.preemption.advice)

    def _loop(self, data: Iterator[Batch]) -> None:
        """Take training steps until the last one, or until the hosts agree to stop.

        Every host must save and stop in the same order, so those calls are here and not in hooks.
        """
        run, hosts = self.run, self.hosts
        while not hosts.stop:
            if self.evaluate and run.evaluation_is_due:
                self.evaluate(hosts.must_stop)
                hosts.must_stop()  # A callback may have seen enough in the scores.
            if run.step >= run.last_step or hosts.stop:
                break
            run.state = self.take_step(run.state, self._next_batch(data), run.step)
            run.step += 1
            run.dir.check()
            run.emit("on_step")
            self._preview_and_check_health()
            is_due = hosts.save_is_due() and run.step < run.last_step
            if (is_due or run.evaluation_is_due) and not hosts.stop:
                self.checkpoint.save_periodic()

    @parallel.first_host_only
    def _preview_and_check_health(self) -> None:
        """Draw a preview and save a snapshot if they are due, and raise if the run has diverged."""
        variety = self.preview.after_step()
        self.divergence.after_step(variety)
        if variety:
            self.preview.save_snapshot(unhealthy=self.divergence.ruin())

    def _compile(self) -> None:
        """Compile every program before the first step, so that a later signal never has to wait for the compiler."""
        with self._batches() as data:
            programs = self.take_step.programs(self.run.state, next(data))
        if parallel.is_main_process():
            programs += self.preview.programs()
        if self.evaluate:
            programs += self.evaluate.programs()
        hosts = f" on {parallel.host_count()} hosts" if parallel.host_count() > 1 else ""
        log.info("Compiling for %d %s device(s)%s.", parallel.device_count(), jax.default_backend().upper(), hosts)
        with progress("Compiling", len(programs)) as advance:
            runtime.compile_ahead(programs, advance)
        parallel.on_every_host("ready")

    def _batches(self) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        run = self.run
        return batches(
            run.dataset,
            seed=run.config.seed,
            start=int(parallel.unreplicate(run.state.images_seen)),
            batch=run.step_config.batch,
            mirror=run.config.data.mirror,
            places=self.take_step.host_indices,
        )

    def _next_batch(self, data: Iterator[Batch]) -> Batch:
        try:
            return next(data)
        except StyleGANError as error:
            if parallel.host_count() > 1:
                raise  # A save needs the other hosts, which are already inside the step.
            raise StyleGANError(f"{error} Saved {self.checkpoint.save_last()}.") from error


def dry_run(config: Config, go_back_to: int | None = None, command: Command | None = None) -> str:
    """The output of a dry run: the resolved config as YAML, then comments on the run's size, time and devices.

    This writes nothing, and compiles no step.
    """
    start = Start.plan(Request(config, go_back_to, command=command or Command(), is_dry_run=True))
    source, (config, dataset) = start.source, start.resolved
    step_config = _step_config(config, dataset.info.label_dim)
    with runtime.explaining_out_of_memory("The run's state is too large for this machine."):
        state = (
            source.new_state(config, step_config, dataset.info.class_names)
            if source.weights
            else state_template(step_config)
        )
    source.check_backbone(step_config)
    step, estimate = source.progress.step if source.progress else 0, _estimate(config, step_config, source.progress)
    return (
        f"{to_yaml(config)}"
        f"# Generator: {_count(state.state_G.params):,} parameters\n"
        f"# Discriminator: {_count(state.state_D.params):,} parameters\n"
        f"# Steps: {step:,} of {last_step(keys.values_of(config), source.progress):,} done\n"
        f"# Time: {estimate}\n"
        f"# Devices: {parallel.device_count()} {jax.default_backend().upper()}, in {step_config.compute.precision}"
    )


def _estimate(config: Config, step_config: StepConfig, so_far: Progress | None) -> Estimate:
    """How long the rest of the run will take. This also warns if that is unreasonably long."""
    step, images_seen = (so_far.step, so_far.images_seen) if so_far else (0, 0)
    estimate = Estimate.of(step_config, max(last_step(keys.values_of(config), so_far) - step, 0), images_seen)
    estimate.warn_if_hopeless(config, images_seen)
    return estimate


def _new_run(start: Start) -> Run:
    """Build the `Run` with its initial state. Any checkpoint is restored into it later."""
    source, extensions, so_far = start.source, start.request.extensions, start.source.progress
    config, dataset = start.resolved
    step_config = _step_config(config, dataset.info.label_dim)
    if extensions.loss:
        step_config = dataclasses.replace(step_config, loss=extensions.loss)
    check_same_config(config, precision=step_config.compute.precision, backbone=step_config.backbone_hash)
    source.check_backbone(step_config)
    state = source.new_state(config, step_config, dataset.info.class_names)
    if not so_far and parallel.is_main_process():
        pretrained = state if config.init.source else None
        state = state.with_entries(step_config.recipe.fit(step_config, dataset, config.data.mirror, pretrained))
    run = Run(
        config,
        dataset,
        step_config,
        start.run_dir,
        state,
        step=so_far.step if so_far else 0,
        last_step=last_step(keys.values_of(config), so_far),
        evaluation=so_far.evaluation if so_far else {},
        custom_loss=extensions.loss_name,
        command=start.request.command,
    )
    for callback in extensions.callbacks:
        callback.run = run
        run.guards.append(Guard(callback))
    return run


def _restore(run: Run, source: ResumeSource) -> dict[str, Any]:
    """Restore the state, the clock and other saved values into `run`. Returns the checkpoint's `meta`, on host 0."""
    run.run_id = run.dir.identity.id
    run.state, meta = source.restore(run.config, run.dir.checkpoints, run.state, run.run_id)
    run.clock = Clock(meta.get("seconds", 0), meta.get("seconds_saving", 0))
    run.interval = IntervalMeans(meta.get("interval"))
    if (before := meta.get("platform", run.platform)) != run.platform:
        log.info("It ran on %s, and now on %s, so it will round differently.", before, run.platform)
    runtime.check_accelerator(had_one=was_accelerated(meta))
    run.parent, run.protection = meta.get("parent"), Protection(**meta.get("protection", {}))
    if (so_far := source.progress) and parallel.is_main_process():
        run.changes = changed_hyperparameters(so_far.config, keys.values_of(run.config))
        is_changed = bool(run.changes) or (so_far.dataset, so_far.custom_loss) != (run.dataset.info, run.custom_loss)
        run.protection.resume(run.step, run.dir.checkpoints.steps(), is_changed=is_changed)
        if is_changed:
            run.dir.checkpoints.supersede_snapshots_after(run.step)
    run.dir.begin(run.config, run.step, has_other_data=run.dir.found.identity.data != run.dataset.info.fingerprint)
    return meta


def _step_config(config: Config, label_dim: int) -> StepConfig:
    step_config = step_config_of(config, label_dim)
    if (asked := step_config.freeze_d) > (most := len(block_layers(step_config.architecture.coarse))):
        raise InputError(f"init.freeze_d is {asked}, but this discriminator has {most} layers to freeze.")
    return step_config


def _count(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
