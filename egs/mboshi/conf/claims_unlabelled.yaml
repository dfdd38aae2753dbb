# Over `claims`: RecRep+H+P, with the unlabelled audio.
recrep:
  hierarchical: true
  update_prior: true
sets:
  unlabelled: unlabelled
