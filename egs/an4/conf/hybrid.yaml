# Over egs/conf/hybrid.yaml: 35 minutes of speech, with few words in any order.
augment:
  splice: 0.3
asr:
  epochs: 16
  batch_frames: 2400
search:
  word_order: 4
