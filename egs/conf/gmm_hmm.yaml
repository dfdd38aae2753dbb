# Units on the features themselves, by maximum likelihood.
task: units
units:
  encoder: identity
  bayesian: false
  silence: false
