# Few-shot adaptation of a trained network to about ten images, as in Ojha et al. 2021.
#   python train.py --config adapt --run_dir runs/adapted --data.path FOLDER --init.source NETWORK
data:
  mirror: true
train:
  steps: 5000
  batch: 4
  lr: 0.002
  r1_gamma: 10
augment:
  mode: none
adapt:
  enabled: true
