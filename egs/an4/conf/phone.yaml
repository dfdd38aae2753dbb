search:
  phones_to_words: false  # Writes phones, and is scored by PER.
