# RecRep+P, with the unlabelled audio.
recrep:
  enabled: true
  hierarchical: false
  update_prior: true
sets:
  unlabelled: unlabelled
