tokens:
  unit: phone
