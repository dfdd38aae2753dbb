# Units on the features themselves, with a Dirichlet process over them.
task: units
units:
  encoder: identity
  bayesian: true
  silence: false
