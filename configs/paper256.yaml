# The 256 px setting of Karras et al. 2020 (ADA).
#   python train.py --config paper256 --run_dir runs/paper256 --data.path FOLDER_OR_ZIP
data:
  resolution: 256
model:
  mapping_layers: 8
  channel_base: 16384
train:
  kimg: 25000
  batch: 64
  mbstd_group: 8
  lr: 0.0025
  r1_gamma: 1
  ema_kimg: 20
  ema_rampup: null
