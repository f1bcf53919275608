# The CIFAR-10 setting of Karras et al. 2020 (ADA).
#   python train.py --config cifar10 --run_dir runs/cifar10 --data.path FOLDER_OR_ZIP
data:
  resolution: 32
model:
  mapping_layers: 2
  channel_base: 32768
  discriminator: orig
train:
  kimg: 100000
  batch: 64
  mbstd_group: 32
  lr: 0.0025
  r1_gamma: 0.01
  ema_kimg: 500
  style_mixing: 0
  pl_weight: 0
