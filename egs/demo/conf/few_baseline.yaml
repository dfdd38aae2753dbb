# The recogniser of `few` on plain features, for as long as stages 3 and 4 take there.
sets:
  train: few
tokens:
  unit: phone
encoder:
  strides: [2, 1, 1]
  hidden_dim: 48
recrep:
  enabled: false
asr:
  epochs: 190
# The networks alone are compared.
labels:
  align: false
search:
  lm: none
