# The config that made demo.safetensors: the quickstart's model on all 60,000 training images, for longer.
run_dir: runs/demo
seed: 0
data:
  path: fashion-mnist.npz
  resolution: 32
  channels: 1
  labels: true
model:
  z_dim: 64
  w_dim: 64
  mapping_layers: 2
  channel_base: 512
  channel_max: 64
train:
  steps: 10000
  batch: 16
  lr: 0.005
  r1_gamma: 1
  style_mixing: 0.5
  pl_weight: 0
  ema_kimg: 10
augment:
  mode: none
checkpoint:
  every_steps: 1000
log:
  preview_steps: 1000
