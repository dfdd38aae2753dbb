# A small network and a short schedule: the synthetic speech is easy.
tokens:
  unit: sentencepiece
  vocab_size: 40
encoder:
  hidden_dim: 64
  dropout: 0.1
recrep:
  prior_update_epochs: 5
pretrain:
  epochs: 2
labels:
  align: true
asr:
  epochs: 8
  batch_frames: 1000
  learning_rate: 0.006
units:
  count: 40
  delta_order: 1
matched:
  hidden_dims: [128, 128]
  context: 4
  epochs: 5
