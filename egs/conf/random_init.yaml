# The networks and the loop first learn from random alignments.
units:
  init: pretrain
