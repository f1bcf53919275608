# Config F of Karras et al. 2020 (StyleGAN2). The resolution follows the images.
#   python train.py --config stylegan2 --run_dir runs/stylegan2 --data.path FOLDER_OR_ZIP
model:
  mapping_layers: 8
  channel_base: 32768
train:
  kimg: 25000
  batch: 32
  mbstd_group: 4
  lr: 0.002
  r1_gamma: 10
  ema_kimg: 10
  ema_rampup: null
