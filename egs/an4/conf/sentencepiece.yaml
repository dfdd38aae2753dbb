tokens:
  vocab_size: 80
