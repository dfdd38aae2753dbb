# Every set with noise at 5 dB. With a multi-view variant, the clean audio is the second view.
# It compares the networks alone: whole words, decoded greedily, without frame labels or splicing.
sets:
  train: train_noisy
tokens:
  unit: word
encoder:
  cell: gru
  hidden_dim: 96
  strides: [2, 2, 2]
  dropout: 0.2
recrep:
  z_dim: 10
  prior_update_epochs: 25
augment:
  freq_masks: 2
  splice: 0
labels:
  align: false
asr:
  epochs: 60
  batch_frames: 1500
  average: 1
search:
  lm: none
