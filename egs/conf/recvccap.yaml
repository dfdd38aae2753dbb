# RecVCCAP: a shared latent, and a private one for each of two views.
recrep:
  enabled: true
  hierarchical: false
  update_prior: false
view:
  enabled: true
