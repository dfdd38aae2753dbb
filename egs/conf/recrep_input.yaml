# Units on the features of stage 3's RecRep model, at a rate that keeps phone boundaries.
units:
  source: recrep
  delta_order: 1
encoder:
  strides: [2, 1, 1]
recrep:
  z_dim: 20
  hierarchical: false
  update_prior: false
  sigma: 1.0
  beta: 1.0
augment:
  speeds: [1]
pretrain:
  epochs: 2
