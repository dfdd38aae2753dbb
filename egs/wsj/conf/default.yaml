# RecRep+H+P on the first of two BiGRU layers, from an eighth of the transcripts. The paper has no augmentation.
# sigma, beta, alpha and the rate are one point of its grids; `recrep search` tries others.
sets:
  train: eighth
tokens:
  unit: char
encoder:
  delta_order: 2
  cell: gru
  hidden_dim: 256
  strides: [2, 1]
  latent_layer: 1
recrep:
  z_dim: 100
  y_dim: 100
  prior_update_epochs: 10
  sigma: 10.0
  beta: 0.1
  alpha: 0.99
semi:
  ratio: 3.5
augment:
  speeds: [1]
  freq_masks: 0
  time_masks_per_second: 0
pretrain:
  epochs: 0
asr:
  epochs: 30
  batch_frames: 6000
  learning_rate: 0.001
  weight_decay: 0
  dev_unit: char
search:
  lm: none  # As in the paper.
