# RecRep: one latent, with the prior N(0, I).
recrep:
  enabled: true
  hierarchical: false
  update_prior: false
