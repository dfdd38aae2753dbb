# RecRep+H: hierarchical latents.
recrep:
  enabled: true
  hierarchical: true
  update_prior: false
