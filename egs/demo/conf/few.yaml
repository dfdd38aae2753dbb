# A phone recogniser from the transcripts of one speaker. Stage 3 still hears all of train.
sets:
  train: few
tokens:
  unit: phone
encoder:
  strides: [2, 1, 1]
  hidden_dim: 48
recrep:
  z_dim: 10
  delta: 0.1
  beta: 0.03
  prior_update_epochs: 12
pretrain:
  epochs: 8
asr:
  epochs: 110
# The networks alone are compared.
labels:
  align: false
search:
  lm: none
