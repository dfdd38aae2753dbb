tokens:
  unit: char
