# A short run: a narrow StyleGAN2 that also learns from a pretrained network, sized to the images and the hardware.
#   python train.py --config fast --run_dir runs/mine --data.path ~/photos
defaults: fast
data:
  mirror: true
model:
  z_dim: auto
  w_dim: auto
  channel_max: auto
train:
  kimg: auto
  noise_lr_multiplier: 0.1
  style_mixing: 0
  pl_weight: 0
augment:
  groups: diffaugment
feature_d:
  enabled: true
checkpoint:
  every_minutes: 2
log:
  preview_steps: 400
eval:
  copy_check: true
