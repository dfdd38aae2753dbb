# RecVCCAP+H+P.
recrep:
  enabled: true
  hierarchical: true
  update_prior: true
view:
  enabled: true
