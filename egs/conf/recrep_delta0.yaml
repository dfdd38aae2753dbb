# RecRep without stochastic generation.
recrep:
  enabled: true
  hierarchical: false
  update_prior: false
  delta: 0
