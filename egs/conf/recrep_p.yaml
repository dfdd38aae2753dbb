# RecRep+P: prior updating.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
