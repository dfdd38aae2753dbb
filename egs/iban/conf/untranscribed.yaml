# The hour of transcripts, and pseudo-labels for the rest of the training audio.
sets:
  unlabelled: untranscribed
semi:
  ratio: 0
pseudo:
  rounds: 1
  epochs: 12
  ratio: 3
