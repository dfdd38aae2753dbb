encoder:
  strides: [2, 2, 2]  # A step of 80 ms is enough for a word.
