# Without augmentation the training set is learned by heart sooner.
recrep:
  prior_update_epochs: 8
asr:
  epochs: 18
