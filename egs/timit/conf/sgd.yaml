# Plain stochastic gradient descent, on about one utterance at a time.
asr:
  optimizer: sgd
  learning_rate: 0.1
  batch_frames: 400
  epochs: 40
