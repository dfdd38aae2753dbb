# StocCon+B+P: a forward and a backward chain of latents.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
  connections: both
  delta: 0
