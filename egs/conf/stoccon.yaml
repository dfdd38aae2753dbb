# StocCon: each latent depends on the one before, and reconstructs its own step.
recrep:
  enabled: true
  hierarchical: false
  update_prior: false
  connections: forward
  delta: 0
