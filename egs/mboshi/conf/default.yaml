# Every setting of unit discovery has its default; see docs/settings.md. The rest is the recogniser's.
features:
  kind: mfcc
sets:
  train: transcribed
encoder:
  delta_order: 1
  cell: gru
  strides: [3, 1]
  dropout: 0.25
recrep:
  hierarchical: false
  update_prior: false
  z_dim: 128
  beta: 0.02
augment:
  speeds: [0.9, 1, 1.1]
  time_masks_per_second: 2.5
  time_mask_width: 8
pretrain:
  epochs: 0
asr:
  epochs: 12
  batch_frames: 1500
  learning_rate: 0.003
  dev_unit: char
hybrid:
  enabled: true
