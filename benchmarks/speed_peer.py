"""The peer's side of speed.py. It calls the checkout's networks and loss, with the settings of its own trainer."""

import copy
import functools
import json
import sys
from typing import Any

import torch
from speed_timing import INTERVALS, report

PHASES = {"GENERATOR": "Gmain", "PATH_LENGTH": "Greg", "DISCRIMINATOR": "Dmain", "R1": "Dreg"}
TRANSFORMS = (
    *("xflip", "rotate90", "xint", "scale", "rotate", "aniso", "xfrac"),
    *("brightness", "contrast", "lumaflip", "hue", "saturation"),
)


def build(settings: dict[str, Any], device: torch.device) -> tuple[Any, Any, Any]:
    """G, D, and a function of (phase, reals, labels, z) that adds to their gradients."""
    from training.augment import AugmentPipe
    from training.loss import StyleGAN2Loss

    side, mapping = settings["resolution"], {"num_layers": settings["mapping_layers"]}
    blocks = {key: settings[key] for key in ("channel_base", "channel_max")}
    blocks |= {"conv_clamp": 256, "num_fp16_res": 4 * settings["half"]}
    head = {"mbstd_group_size": settings["mbstd_group"]}
    pipe = AugmentPipe(**dict.fromkeys(TRANSFORMS, 1)).requires_grad_(False).to(device) if settings["ada"] else None
    if pipe:
        pipe.p.fill_(0.5)

    if settings["repository"] == "stylegan3":
        from torch_utils.ops import conv2d_gradfix, grid_sample_gradfix
        from training.networks_stylegan2 import Discriminator, Generator

        conv2d_gradfix.enabled = grid_sample_gradfix.enabled = True
        G = Generator(512, 0, 512, side, 3, mapping, fused_modconv_default="inference_only", **blocks).to(device)
        D = Discriminator(0, side, 3, epilogue_kwargs=head, **blocks).to(device)
        loss = StyleGAN2Loss(device, G, D, pipe, style_mixing_prob=0.9, pl_weight=2, pl_no_weight_grad=True)
        return G, D, lambda *inputs: loss.accumulate_gradients(*inputs, inputs[2], gain=1, cur_nimg=0)

    from training.networks import Discriminator, Generator

    G = Generator(512, 0, 512, side, 3, mapping, blocks).to(device)
    D = Discriminator(0, side, 3, epilogue_kwargs=head, **blocks).to(device)
    loss = StyleGAN2Loss(device, G.mapping, G.synthesis, D, pipe)
    return G, D, lambda *inputs: loss.accumulate_gradients(*inputs, inputs[2], sync=True, gain=1)


def main(settings: dict[str, Any]) -> None:
    sys.path.insert(0, settings["peer"])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = settings["peer_tf32"]
    G, D, accumulate = build(settings, device)
    networks, ema = {"G": G, "D": D}, copy.deepcopy(G).eval()
    optimisers = {key: torch.optim.Adam(net.parameters(), 0.002, (0.0, 0.99)) for key, net in networks.items()}
    size, side = settings["micro_batch"], settings["resolution"]
    reals, labels = torch.rand(size, 3, side, side, device=device) * 2 - 1, torch.zeros(size, 0, device=device)

    def update(phase: str) -> None:
        for key, network in networks.items():
            network.requires_grad_(key == phase[0])
        for _ in range(settings["batch"] // size):
            accumulate(phase, reals, labels, torch.randn(size, 512, device=device))
        optimisers[phase[0]].step()
        optimisers[phase[0]].zero_grad()

    @torch.no_grad()
    def update_ema() -> None:
        for slow, fast in zip(ema.parameters(), G.parameters(), strict=True):
            slow.lerp_(fast, 0.001)

    def take_step(step: int) -> None:
        for name, job in phases.items():
            if step % INTERVALS[name] == 0:
                job()

    @torch.no_grad()
    def sample() -> None:
        for _ in range(settings["samples"] // size):
            images = ema(torch.randn(size, 512, device=device), labels, noise_mode="const")
            (images * 127.5 + 128).clamp(0, 255).to(torch.uint8).cpu()

    phases = {name: functools.partial(update, phase) for name, phase in PHASES.items()} | {"EMA": update_ema}
    on_gpu = device.type == "cuda"
    report(
        settings,
        phases=phases,
        take_step=take_step,
        sample=sample,
        wait=torch.cuda.synchronize if on_gpu else lambda: None,
        device_peak=torch.cuda.max_memory_allocated if on_gpu else None,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
