# RecRep+H+P, with the unlabelled audio.
recrep:
  enabled: true
  hierarchical: true
  update_prior: true
sets:
  unlabelled: unlabelled
