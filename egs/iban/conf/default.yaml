# The hybrid recogniser on one hour of transcripts, with graphemes as its phones. See docs/settings.md for the rest.
features:
  kind: mfcc
sets:
  train: train_1h
hybrid:
  enabled: true
# The remaining settings are those of the CTC variants, and egs/conf/hybrid.yaml overrides them.
encoder:
  delta_order: 1
  cell: gru
  strides: [3, 1]
  dropout: 0.1
recrep:
  y_dim: 64
  prior_update_epochs: 9
augment:
  freq_masks: 1
pretrain:
  epochs: 2
asr:
  epochs: 22
  average: 4
  batch_frames: 1200
  learning_rate: 0.003
  dev_unit: char
