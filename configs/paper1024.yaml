# The 1024 px setting of Karras et al. 2020 (ADA).
#   python train.py --config paper1024 --run_dir runs/paper1024 --data.path FOLDER_OR_ZIP
data:
  resolution: 1024
model:
  mapping_layers: 8
  channel_base: 32768
train:
  kimg: 25000
  batch: 32
  mbstd_group: 4
  lr: 0.002
  r1_gamma: 2
  ema_kimg: 10
  ema_rampup: null
