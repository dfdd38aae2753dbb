units:
  count: 69  # As in the slides.
