# RecRep+H+P: hierarchical latents and prior updating.
recrep:
  enabled: true
  hierarchical: true
  update_prior: true
