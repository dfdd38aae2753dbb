# Stage 1 lays WORK/data/sized.yaml over this: the units, the network's size and the epochs that suit the corpus.
features:
  kind: mfcc
encoder:
  delta_order: 1
  dropout: 0.1
recrep:
  y_dim: 64
augment:
  freq_masks: 1
  splice: 0.3
labels:
  align: true
asr:
  batch_frames: 1200
  learning_rate: 0.003
