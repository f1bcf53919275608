"""StyleGAN2's generator and discriminator (Karras et al. 2020), in Flax Linen. Images are NHWC."""
