# VCCAP: two views, with feed-forward networks over a window of steps.
recrep:
  enabled: true
  hierarchical: false
  update_prior: false
  delta: 0
view:
  enabled: true
encoder:
  window: 15
