# RecRep+H+P on phones, which the lexicon and an n-gram turn into words. See docs/settings.md for the rest.
features:
  kind: mfcc
tokens:
  unit: phone
encoder:
  delta_order: 1
  dropout: 0.12
recrep:
  y_dim: 64
  prior_update_epochs: 15
augment:
  freq_masks: 1
  splice: 0.3
labels:
  align: true
asr:
  epochs: 36
  batch_frames: 1200
  learning_rate: 0.003
  average: 5
search:
  phones_to_words: true
export:
  dim: 12  # A monophone system with a flat word loop inserts words if it gets more.
hybrid:
  enabled: true
