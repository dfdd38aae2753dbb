# The hybrid recogniser. A recipe lays this file over its conf/default.yaml whenever hybrid.enabled ends up true.
hybrid:
  enabled: true
encoder:
  cell: lstm
  delta_order: 0
  hidden_dim: 128
  strides: [3, 1, 1]
  latent_layer: 3
  dropout: 0.2
recrep:
  enabled: false
labels:
  weight: 3.0
  dim: 96
augment:
  speeds: [0.9, 1, 1.1]
  freq_masks: 1
  time_masks_per_second: 1.0
  time_mask_width: 10
  splice: 0
asr:
  epochs: 24
  batch_frames: 4800
  learning_rate: 0.004
  average: 1
  dev_unit: word
search:
  word_order: 3
