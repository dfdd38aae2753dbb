# Outside data: the corpus's lexicon gives the phones, and its 37,000 words are the vocabulary.
tokens:
  unit: phone
search:
  phones_to_words: true
