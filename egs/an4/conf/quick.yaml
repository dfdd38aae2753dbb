# A rough model in a minute or two.
encoder:
  hidden_dim: 96
augment:
  speeds: [1]
  splice: 0
pretrain:
  epochs: 1
asr:
  epochs: 6
  average: 1
hybrid:
  enabled: false
