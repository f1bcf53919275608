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
from stylegan.errors import InputError, StyleGANError
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.encoder import fit_encoder
from stylegan.gan.initialization import state_template
from stylegan.gan.step import TrainingStep
from stylegan.networks.compute import was_accelerated
from stylegan.networks.discriminator import block_layers
from stylegan.training.callbacks import Outcome
from stylegan.training.callbacks.checkpoint import Checkpoint
from stylegan.training.callbacks.divergence import Divergence
from stylegan.training.callbacks.evaluate import Evaluate
from stylegan.training.callbacks.guard import Guard
from stylegan.training.callbacks.log import Log
from stylegan.training.callbacks.preview import Preview
from stylegan.training.callbacks.snapshot import Snapshot
from stylegan.training.command import Command
from stylegan.training.estimate import Estimate
from stylegan.training.extensions import Extensions
from stylegan.training.host_sync import HostSync, check_same_config, check_same_data, joined_hosts
from stylegan.training.interval import IntervalMeans
from stylegan.training.ownership import check_ownership
from stylegan.training.preemption import Preemption, Stopped
from stylegan.training.protection import Protection
from stylegan.training.resolved_config import changed_hyperparameters, inherit, last_step, resolve
from stylegan.training.resume import Progress, ResumeSource
from stylegan.training.run import Clock, Run, evaluation_is_due
from stylegan.training.run_dir import RunDir

log = logging.getLogger(__name__)

_MEMORY_ADVICE = "Set a smaller train.micro_batch, or train.remat to true. Both keep the batch as it is."


def train(
    config: Config,
    preemption: Preemption,
    extensions: Extensions | None = None,
    go_back_to: int | None = None,
    command: Command | None = None,
) -> tuple[int, bool]:
    """Returns the step reached and whether the run is finished, or raises `Stopped`."""
    extensions = extensions or Extensions()
    check_batch(config)
    with joined_hosts(config, preemption), runtime.explaining_out_of_memory(_MEMORY_ADVICE):
        check_same_config(config, go_back_to=go_back_to, loss=extensions.loss_name)
        run_dir = RunDir(config, waits_for_saves=extensions.watch_saves)
        source = ResumeSource.find(config, run_dir.checkpoints, go_back_to)
        source.check_loss(extensions.loss_name)
        values, so_far = inherit(config, source), source.progress
        check_ownership(run_dir, values, None if source.imported else so_far, go_back_to)
        if go_back_to is None and so_far and _is_finished(values, so_far) and not run_dir.is_on_a_new_machine():
            run_dir.send_what_is_left()
            log.info("The run is finished, at step %d. Raise train.steps or train.kimg to go on.", so_far.step)
            return so_far.step, True

        # Whatever can be refused comes before the first write.
        trainer = Trainer(run := _new_run(values, source, run_dir, extensions), preemption)
        log.info("Expect %s.", _estimate(run.config, run.step_config, so_far))
        run.command = command or run.command
        runtime.cache_compilations()
        with run_dir.claim():
            if go_back_to is not None:
                run_dir.go_back(go_back_to)
                preemption.advice = "To continue, run the command again without --go-back-to or --start-over."
            meta = _restore(run, source)
            trainer.checkpoint.hurry_if_starts_are_short(was_hurried=meta.get("hurried", False))
            del source  # It may hold a whole network.
            trainer.train()
    for guard in run.guards:
        if guard.error:
            raise guard.error
    if trainer.hosts.is_preempted and not run.is_finished:
        raise preemption.stopped()
    return run.step, run.is_finished


class Trainer:
    """The loop, and the built-in callbacks that serve it. Making one writes nothing."""

    def __init__(self, run: Run, preemption: Preemption) -> None:
        self.run, self.preemption, self.hosts = run, preemption, HostSync(run, preemption)
        self.take_step = TrainingStep(run.step_config, Hyperparameters.from_config(run.config))
        self.preview = Preview(run)
        logger = Log(run, self.preview.reals)
        divergence = Divergence(run, logger)
        self.checkpoint = Checkpoint(run, logger, divergence)
        self.evaluate = Evaluate(run, self.checkpoint) if run.config.eval.every_steps else None
        run.callbacks += [logger, divergence, self.preview, Snapshot(run)]

    def train(self) -> None:
        run = self.run
        outcome: Outcome = "failed"
        try:
            if parallel.is_main_process():
                self.preview.write_reals()  # The first report shows them.
            run.emit("on_start")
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
        except StyleGANError as error:
            run.exit_status = error.exit_status
            raise
        finally:
            run.dir.record.close(wait=outcome == "finished")
            run.emit("on_end", outcome)
        if run.is_finished:
            log.info("Finished at step %d. Saved %s.", run.step, saved)
            log.info("See %s, and %s.", run.dir.preview(run.step), run.dir.report)
        else:
            log.info("Stopped by %s. Saved %s. %s", self.hosts.stop, saved, self.preemption.advice)

    def _loop(self, data: Iterator[Batch]) -> None:
        """Every host goes through this in the same order, so saving and stopping are here and not in hooks."""
        run, hosts = self.run, self.hosts
        while not hosts.stop:
            if self.evaluate and run.evaluation_is_due:
                self.evaluate(hosts.must_stop)
                hosts.must_stop()  # A callback may have seen enough in the scores.
            if run.step >= run.last_step or hosts.stop:
                break
            run.state = self.take_step(run.state, self._next_batch(data), run.step)
            run.step += 1
            run.emit("on_step")
            is_due = hosts.save_is_due() and run.step < run.last_step
            if (is_due or run.evaluation_is_due) and not hosts.stop:
                self.checkpoint.save_periodic()

    def _compile(self) -> None:
        """All before the first step, so that a signal never finds unsaved work waiting for the compiler."""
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


def dry_run(config: Config, go_back_to: int | None = None) -> str:
    """The resolved config as YAML, followed by comments. This writes nothing, and compiles no step."""
    source = ResumeSource.find(config, RunDir(config).checkpoints, go_back_to)
    source.check_loss(None)
    config, dataset = resolve(inherit(config, source), source.progress, write_cache=False)
    step_config = _step_config(config, dataset.info.label_dim)
    with runtime.explaining_out_of_memory("The run's state is too large for this machine."):
        state = source.new_state(config, step_config) if source.weights else state_template(step_config)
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
    """It warns if the rest of the run is beyond reason."""
    step, images_seen = (so_far.step, so_far.images_seen) if so_far else (0, 0)
    estimate = Estimate.of(step_config, max(last_step(keys.values_of(config), so_far) - step, 0))
    estimate.warn_if_hopeless(config, images_seen)
    return estimate


def _is_finished(values: keys.Values, so_far: Progress) -> bool:
    step, end = so_far.step, last_step(values, so_far)
    return step >= end and not evaluation_is_due(values["eval.every_steps"], so_far.evaluation, step, end)


def _new_run(values: keys.Values, source: ResumeSource, run_dir: RunDir, extensions: Extensions) -> Run:
    """The run before its state is restored."""
    so_far = source.progress
    config, dataset = resolve(values, so_far, extensions.data)
    step_config = _step_config(config, dataset.info.label_dim)
    if extensions.loss:
        step_config = dataclasses.replace(step_config, loss=extensions.loss)
    check_same_data(dataset.info)
    check_same_config(config, precision=step_config.compute.precision, backbone=step_config.backbone_hash)
    source.check_backbone(step_config)
    state = source.new_state(config, step_config)
    if state.encoder and not so_far and parallel.is_main_process():
        state = state.replace(encoder=fit_encoder(step_config, dataset, config.data.mirror))
    run = Run(
        config,
        dataset,
        step_config,
        run_dir,
        state,
        step=so_far.step if so_far else 0,
        last_step=last_step(keys.values_of(config), so_far),
        evaluation=so_far.evaluation if so_far else {},
        custom_loss=extensions.loss_name,
    )
    for callback in extensions.callbacks:
        callback.run = run
        run.guards.append(Guard(callback))
    return run


def _restore(run: Run, source: ResumeSource) -> dict[str, Any]:
    """Returns the checkpoint's `meta`, on host 0."""
    run.state, meta = source.restore(run.config, run.dir.checkpoints, run.state)
    run.run_id, run.clock = meta.get("run_id"), Clock(meta.get("seconds", 0), meta.get("seconds_saving", 0))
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
    run.dir.begin(run.config, run.step)
    return meta


def _step_config(config: Config, label_dim: int) -> StepConfig:
    step_config = StepConfig.from_config(config, label_dim)
    if (asked := step_config.freeze_d) > (most := len(block_layers(step_config.architecture))):
        raise InputError(f"init.freeze_d is {asked}, but this discriminator has {most} layers to freeze.")
    return step_config


def _count(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
