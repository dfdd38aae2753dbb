# RecRep+H+P on top of two BiGRU layers, with a CRF, and parts of speech as a second task in training.
task: tagger
encoder:
  cell: gru
  hidden_dim: 150
  strides: [1, 1]
  dropout: 0.3
recrep:
  y_dim: 150
  alpha: 0.99
  beta: 0.01
  decoder_dim: 0
  prior_update_epochs: 6
tagger:
  epochs: 16
  word_dim: 50
  word_dropout: 0.1
  crf: true
  helper_weight: 0.3
