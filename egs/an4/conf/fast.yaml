# The best recogniser for five minutes of one core.
recrep:
  enabled: false
augment:
  speeds: [0.9, 1, 1.1]
  splice: 0
asr:
  epochs: 14
  average: 2
