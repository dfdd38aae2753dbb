# Units of one state, on utterances of one frame: a mixture.
input:
  cmvn: none
units:
  encoder: vae
  delta_order: 0
  silence: false
  count: 15
  states: 1
  covariance: full
  init: cluster
  epochs: 20
  batch_frames: 100
  min_updates: 4000
  svi_rate: 0.2
vae:
  latent_dim: 2
  hidden_dims: [50, 50]
  sigma: 0.1
  learning_rate: 0.01
  init_epochs: 0
