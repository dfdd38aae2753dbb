# Over egs/conf/hybrid.yaml: four hours of speech, in which most words are new.
asr:
  epochs: 8
  dev_unit: char
