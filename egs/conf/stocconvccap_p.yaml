# StocConVCCAP+P: two views, with chained latents.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
  connections: forward
  delta: 0
view:
  enabled: true
