"""Real processes that start at once: each is forked from one that has done the imports, but has not started JAX."""

import gc
import multiprocessing
import os
import runpy
import signal
import sys

import jax

# What the imports have not already read, or can be told afterward.
VARIABLES = {"PATH", "JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES"}

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["stylegan.cli.train", "stylegan.training.trainer", "unittest.mock"])


class Forked:
    """`python -m MODULE FLAGS` in a process group of its own, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, command, cwd, env):
        reader, writer = _PROCESSES.Pipe(duplex=False)
        with reader, writer:
            self._process = _PROCESSES.Process(target=_run, args=(command, cwd, env, writer))
            self._process.start()
            self.pid, self.stdout = self._process.pid, os.fdopen(os.dup(reader.fileno()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self.stdout.close()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self._process.kill()


def _run(command, cwd, env, output):
    gc.freeze()  # Otherwise the collector would go through every page that the imports filled, and so copy it.
    os.setpgid(0, 0)
    os.chdir(cwd)
    with output:
        streams = [os.dup2(output.fileno(), number) for number in (1, 2)]
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in streams)
    os.environ.clear()
    os.environ.update(env)
    jax.config.update("jax_platforms", env["JAX_PLATFORMS"])
    jax.config.update("jax_num_cpu_devices", int(env["JAX_NUM_CPU_DEVICES"]))
    sys.orig_argv, sys.argv = command, command[2:]
    runpy.run_module(command[2], run_name="__main__")
