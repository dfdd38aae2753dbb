# The whole training set except dev, with its transcripts.
sets:
  train: train
encoder:
  hidden_dim: 192
asr:
  epochs: 8
