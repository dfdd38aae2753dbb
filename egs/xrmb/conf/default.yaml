# RecVCCAP+H+P: two BiLSTM layers learn from both views and are frozen; two more are the recogniser.
# The paper has no augmentation. sigma, beta and the rate are one point of its grids; `recrep search` tries others.
features:
  kind: mfcc
tokens:
  unit: phone
encoder:
  delta_order: 2
  hidden_dim: 256
  strides: [1, 1, 1, 1]
recrep:
  y_dim: 70
  z_dim: 30
  prior_update_epochs: 5
  sigma: 1.0
  beta: 0.1
  delta: 4.0
view:
  enabled: true
  o_dim: 30
  sigma: 0.1
  hidden_dim: 256
augment:
  speeds: [1]
  freq_masks: 0
  time_masks_per_second: 0
pretrain:
  epochs: 20
  batch_frames: 4000
  learning_rate: 0.001
  weight_decay: 0
asr:
  epochs: 20
  batch_frames: 2000
  learning_rate: 0.001
  weight_decay: 0
  freeze_encoder: true
search:
  lm: none  # As in the paper.
