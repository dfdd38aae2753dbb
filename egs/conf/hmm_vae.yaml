# Units in the latent space of a VAE, by maximum likelihood.
task: units
units:
  encoder: vae
  bayesian: false
  covariance: full
  silence: false
  init: cluster
  batch_frames: 2000
  svi_rate: 0.001
