# RecVCCAP+P.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
view:
  enabled: true
