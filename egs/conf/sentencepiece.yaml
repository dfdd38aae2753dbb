tokens:
  unit: sentencepiece
