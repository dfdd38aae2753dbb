# An eighth of the transcripts. RecRep, and then two rounds of pseudo-labels on the rest of the audio.
features:
  num-mel-bins: 60
  num-ceps: 40
sets:
  train: eighth
  unlabelled: unlabelled
semi:
  ratio: 0
pseudo:
  rounds: 2
asr:
  epochs: 45
search:
  lm: none  # The networks alone are compared.
hybrid:
  enabled: false
