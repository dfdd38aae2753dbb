# StocCon+P.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
  connections: forward
  delta: 0
