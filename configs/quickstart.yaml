# A small class-conditional model of the embedded Fashion-MNIST sample: a few minutes on two CPU cores.
run_dir: runs/quickstart
seed: 0
data:
  path: fashion-mnist-2k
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
  steps: 2500
  batch: 16
  lr: 0.008
  r1_gamma: 1
  style_mixing: 0
  pl_weight: 0
augment:
  mode: none  # The run ends long before it would overfit.
checkpoint:
  every_steps: 250
log:
  preview_steps: 250
