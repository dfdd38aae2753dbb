# A short run on an eighth of the transcripts, with the ELBO on the first BiGRU layer as in the paper's WSJ experiment.
# local/claims.sh lays each of the paper's models over it.
features:
  num-mel-bins: 60
  num-ceps: 40
sets:
  train: eighth
encoder:
  hidden_dim: 96
  latent_layer: 1
  dropout: 0.1
recrep:
  y_dim: 96
  z_dim: 96
  alpha: 0.995
  beta: 0.01
  prior_update_epochs: 6
augment:
  time_masks_per_second: 1
asr:
  epochs: 16
search:
  lm: none  # The networks alone are compared.
