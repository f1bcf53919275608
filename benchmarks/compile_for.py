"""Compile the trainer's phases for an accelerator that this machine does not have, and count what they would do.

    make compilers
    python benchmarks/compile_for.py h100 --config paper256 --batch 32 --out hlo

It writes each phase's optimised program to OUT/<PHASE>.hlo. The lower bound ranks formulations and is no measurement.
"""

import argparse
import dataclasses
import functools
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies
from kernel_costs import H100_RATES, T4_RATES, Cost, gpu_costs, tpu_costs

from stylegan import InputError, parallel
from stylegan.doctor.workload import random_batch, without_data
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import state_template
from stylegan.gan.recipe import Phase
from stylegan.gan.step import TrainingStep
from stylegan.gan.updates import update
from stylegan.networks.compute import FORMULATIONS, Compute

# Apart from the other packages, where JAX would find the plugin and look for a card at every start.
COMPILERS = Path(sys.prefix) / "compilers"
# From NVIDIA's data sheets for the H100 SXM and the T4.
H100 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98  cuda_compute_capability { major: 9 }
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84942979072
}
platform_name: "CUDA"  dnn_version_info { major: 9 minor: 10 }  device_description_str: "NVIDIA H100 80GB HBM3"
"""
T4 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 1024
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 65536  shared_memory_per_core: 65536
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  core_count: 40  fpus_per_core: 64  clock_rate_ghz: 1.59  cuda_compute_capability { major: 7 minor: 5 }
  memory_bandwidth: 320000000000  l2_cache_size: 4194304  device_memory_size: 15828320256
}
platform_name: "CUDA"  dnn_version_info { major: 9 minor: 10 }  device_description_str: "Tesla T4"
"""
RATES = {"h100": H100_RATES, "t4": T4_RATES}


def absent_gpu(description: str) -> list[Any]:
    os.environ["PATH"] += f"{os.pathsep}{COMPILERS / 'nvidia/cu13/bin'}"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    # Triton's tiles are chosen by timing them on a card. Optimising machine code is slow, and changes no kernel's work.
    os.environ["XLA_FLAGS"] = (
        "--xla_gpu_enable_triton_gemm=false --xla_backend_optimization_level=0 --xla_gpu_disable_gpuasm_optimizations"
    )
    jax.devices()  # which finds the plugins
    return topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=description).devices


def absent_v5e() -> list[Any]:
    # Without the first, libtpu asks Google Cloud's metadata server for the others.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1", TPU_ACCELERATOR_TYPE="v5litepod-1", TPU_WORKER_HOSTNAMES="localhost", TPU_WORKER_ID="0"
    )
    return topologies.get_topology_desc("v5e:1x1", "tpu", chips_per_host_bounds=(1, 1, 1)).devices


# How to describe each, the package that compiles for it, and how to get that.
TARGETS = {
    "h100": (functools.partial(absent_gpu, H100), "jax_cuda13_plugin", "make compilers"),
    "t4": (functools.partial(absent_gpu, T4), "jax_cuda13_plugin", "make compilers"),
    "v5e": (
        absent_v5e,
        "libtpu",
        f"pip install --target {COMPILERS} libtpu==VERSION, with the one that jax[tpu] names",
    ),
}


def compile_phase(config: StepConfig, hyperparameters: Hyperparameters, phase: Phase, device: Any) -> Any:
    inputs = TrainingStep(config, hyperparameters).inputs(phase, random_batch(config))
    arguments = state_template(config), hyperparameters, {name: rows[0] for name, rows in inputs.items()}
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    program = parallel.on_one_device(functools.partial(update, config, phase), device, donate=(0,))
    return program.lower(*shapes).compile({"xla_gpu_deterministic_ops": True} if config.deterministic else None)


def print_costs(title: str, costs: dict[str, Cost]) -> None:
    print(title)
    for kind, cost in {**dict(sorted(costs.items())), "all": sum(costs.values(), Cost())}.items():
        figures = f"{cost.bytes / 1e9:8.1f} GB{cost.operations / 1e9:8.0f} GFLOP{cost.seconds * 1e3:8.1f} ms at least"
        print(f"  {kind:36}{cost.kernels:6.0f} kernels{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--config", required=True, help="a preset or a file; the images are taken to be unlabelled")
    parser.add_argument("--batch", type=int, required=True, help="of the one device")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--resolution", help="in place of the config's")
    parser.add_argument("--phases", nargs="+", help="such as GENERATOR, R1 or JOINT; by default all")
    parser.add_argument("--formulation", choices=FORMULATIONS, help="in place of the one that suits the target")
    options = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    sys.path.append(str(COMPILERS))
    find_devices, package, remedy = TARGETS[options.target]
    if not importlib.util.find_spec(package):
        parser.error(f"{package} is not installed. Run: {remedy}")
    try:
        size = {"data.resolution": options.resolution} if options.resolution else {}
        settings = without_data(options.config, {"train.batch": options.batch, **size})
    except InputError as error:
        parser.error(str(error))
    [device], train = find_devices(), settings.train
    compute = Compute.for_device(train.precision, train.remat, options.formulation or train.formulation, device)
    # A loop's kernels are counted once, so a loop over micro-batches would hide most of the work.
    config = dataclasses.replace(step_config_of(settings, 0, compute), micro_batch=None)
    hyperparameters = Hyperparameters.from_config(settings)

    options.out.mkdir(parents=True, exist_ok=True)
    step: dict[str, Cost] = {}
    for phase, interval in TrainingStep(config, hyperparameters).intervals.items():
        if options.phases and phase.name not in options.phases:
            continue
        compiled = compile_phase(config, hyperparameters, phase, device)
        (options.out / f"{phase.name}.hlo").write_text(compiled.as_text())
        memory = compiled.memory_analysis()
        held, working = memory.argument_size_in_bytes / 1e9, memory.temp_size_in_bytes / 1e9
        costs = gpu_costs(compiled.as_text(), RATES[options.target]) if options.target in RATES else tpu_costs(compiled)
        print_costs(f"{phase.name}: {held + working:.1f} GB of memory, {working:.1f} of it temporary", costs)
        step |= {kind: step.get(kind, Cost()) + cost / interval for kind, cost in costs.items()}
    if not options.phases:
        print_costs("A mean step", step)


if __name__ == "__main__":
    main()
