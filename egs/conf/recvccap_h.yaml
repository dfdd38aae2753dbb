# RecVCCAP+H: the private latents depend on the shared one.
recrep:
  enabled: true
  hierarchical: true
  update_prior: false
view:
  enabled: true
