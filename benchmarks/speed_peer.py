"""The peer's side of speed.py. It calls the checkout's networks and loss a phase at a time, on any device."""

import copy
import functools
import json
import sys
from typing import Any

import torch
from speed_timing import report

PHASES = {"GENERATOR": "Gmain", "PATH_LENGTH": "Greg", "DISCRIMINATOR": "Dmain", "R1": "Dreg"}
TRANSFORMS = (
    *("xflip", "rotate90", "xint", "scale", "rotate", "aniso", "xfrac"),
    *("brightness", "contrast", "lumaflip", "hue", "saturation"),
)


def main(settings: dict[str, Any]) -> None:
    sys.path.insert(0, settings["peer"])
    from training.augment import AugmentPipe
    from training.loss import StyleGAN2Loss
    from training.networks import Discriminator, Generator

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    size, side = settings["batch"], settings["resolution"]
    blocks = {key: settings[key] for key in ("channel_base", "channel_max")}
    blocks |= {"conv_clamp": 256, "num_fp16_res": 4 * settings["half"]}
    networks = {
        "G": Generator(512, 0, 512, side, 3, mapping_kwargs={"num_layers": 2}, synthesis_kwargs=blocks).to(device),
        "D": Discriminator(0, side, 3, **blocks).to(device),
    }
    averaged = copy.deepcopy(networks["G"]).eval()
    optimisers = {key: torch.optim.Adam(net.parameters(), 0.002, (0.0, 0.99)) for key, net in networks.items()}
    pipe = AugmentPipe(**dict.fromkeys(TRANSFORMS, 1)).requires_grad_(False).to(device) if settings["ada"] else None
    if pipe:
        pipe.p.fill_(0.5)
    loss = StyleGAN2Loss(device, networks["G"].mapping, networks["G"].synthesis, networks["D"], pipe)
    reals, labels = torch.rand(size, 3, side, side, device=device) * 2 - 1, torch.zeros(size, 0, device=device)

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize()

    def update(phase: str) -> None:
        for key, network in networks.items():
            network.requires_grad_(key == phase[0])
        loss.accumulate_gradients(phase, reals, labels, torch.randn(size, 512, device=device), labels, True, 1)
        optimisers[phase[0]].step()
        optimisers[phase[0]].zero_grad()
        wait()

    @torch.no_grad()
    def average() -> None:
        for slow, fast in zip(averaged.parameters(), networks["G"].parameters(), strict=True):
            slow.lerp_(fast, 0.001)
        wait()

    @torch.no_grad()
    def sample() -> None:
        for _ in range(settings["samples"] // size):
            averaged(torch.randn(size, 512, device=device), labels, noise_mode="const").cpu()

    jobs = {name: functools.partial(update, phase) for name, phase in PHASES.items()}
    report(
        {**jobs, "average": average, "sampling": sample},
        settings["repeats"],
        compile_seconds=0,
        device_peak=lambda: torch.cuda.max_memory_allocated() if device.type == "cuda" else None,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
