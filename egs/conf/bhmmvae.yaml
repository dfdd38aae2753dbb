# The Bayesian HMM-VAE, with the settings of its best rows in the slides.
task: units
units:
  encoder: vae
  bayesian: true
  silence: false
  init: cluster
  batch_frames: 2000
  svi_rate: 0.001
