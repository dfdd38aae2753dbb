# The network reads the GMM-HMM's 40 fMLLR features, and a learned projection of the pretrained ones.
hybrid:
  paste_input: true
encoder:
  type: pretrained
  input_dim: 0
  delta_order: 0
  options:
    bypass_dim: 40
