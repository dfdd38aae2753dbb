# The same recogniser without the latent layer and the representation loss.
recrep:
  enabled: false
