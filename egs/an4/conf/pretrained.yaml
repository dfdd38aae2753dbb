# The corpus is English, like this model's training data.
features:
  model: facebook/wav2vec2-base-960h
# These features are learned from quickly.
encoder:
  delta_order: 0
recrep:
  prior_update_epochs: 6
pretrain:
  epochs: 1
asr:
  epochs: 12
  average: 3
