# Everything follows from the images, as in the `auto` setting of Karras et al. 2020 (ADA).
#   python train.py --config auto --run_dir runs/mine --data.path ~/photos
train:
  kimg: 25000
