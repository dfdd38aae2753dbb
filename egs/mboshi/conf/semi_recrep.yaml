# An eighth of the transcripts, and the rest of the audio in the ELBO alone, as in the paper.
features:
  num-mel-bins: 60
  num-ceps: 40
sets:
  train: eighth
  unlabelled: unlabelled
asr:
  epochs: 65
search:
  lm: none  # The networks alone are compared.
hybrid:
  enabled: false
