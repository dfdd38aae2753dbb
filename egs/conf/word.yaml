tokens:
  unit: word
