# RecRep+H+P on the second of three BiLSTM layers, in a pyramid. The paper has no augmentation.
# sigma, beta, alpha and the rate are one point of its grids; `recrep search` tries others.
tokens:
  unit: phone
encoder:
  delta_order: 2
  hidden_dim: 256
  strides: [1, 2, 2]
recrep:
  z_dim: 100
  y_dim: 25
  prior_update_epochs: 10
  sigma: 10.0
  beta: 0.1
  alpha: 0.99
augment:
  speeds: [1]
  freq_masks: 0
  time_masks_per_second: 0
pretrain:
  epochs: 0
asr:
  epochs: 30
  batch_frames: 1500
  learning_rate: 0.001
  weight_decay: 0
search:
  lm: none  # As in the paper.
