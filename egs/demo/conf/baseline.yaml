# Its epochs are quicker and it has no stage 3, so it gets more of them: the same training time.
asr:
  epochs: 12
