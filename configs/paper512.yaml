# The 512 px setting of Karras et al. 2020 (ADA).
#   python train.py --config paper512 --run_dir runs/paper512 --data.path FOLDER_OR_ZIP
data:
  resolution: 512
model:
  mapping_layers: 8
  channel_base: 32768
train:
  kimg: 25000
  batch: 64
  mbstd_group: 8
  lr: 0.0025
  r1_gamma: 0.5
  ema_kimg: 20
  ema_rampup: null
