"""StyleGAN2 in JAX."""
