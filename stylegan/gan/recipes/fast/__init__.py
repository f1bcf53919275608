"""The `fast` recipe: the generator also learns to reconstruct real images, and a pretrained network helps to judge it.

`heads` is the judge on the pretrained network. `latents` gives each real image a latent, `joint_loss` trains both
networks on the images drawn from those, and `generator` has the generator's first weights and learning rates.
"""

import dataclasses

from stylegan.gan.recipes import stylegan2
from stylegan.gan.recipes.fast import generator, heads, latents
from stylegan.gan.recipes.fast.heads import with_heads
from stylegan.gan.recipes.fast.joint_loss import JOINT

RECIPE = dataclasses.replace(
    with_heads(stylegan2.RECIPE),
    phases=(JOINT, stylegan2.PATH_LENGTH, stylegan2.R1),
    metrics=(*with_heads(stylegan2.RECIPE).metrics, "loss/reconstruction"),
    optimizer_G=generator.optimizer,
    optimizer_D=heads.optimizer,
    first_weights=generator.first_weights,
    extra_state=lambda config, _: {"encoder": latents.blank_encoder(config)},
    fit=lambda *arguments: {"encoder": latents.fit_encoder(*arguments)},
)
