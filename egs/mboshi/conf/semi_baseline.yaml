# An eighth of the transcripts, with no representation loss and no other audio, for as long as `semi` trains.
features:
  num-mel-bins: 60
  num-ceps: 40
sets:
  train: eighth
recrep:
  enabled: false
asr:
  epochs: 160
search:
  lm: none  # The networks alone are compared.
