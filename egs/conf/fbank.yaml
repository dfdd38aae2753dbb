features:
  kind: fbank
