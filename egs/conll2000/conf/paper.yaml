# The paper's output layer: a softmax at each word, and no second task.
tagger:
  crf: false
  helper_weight: 0
