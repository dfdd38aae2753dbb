units:
  count: 72  # As in the slides.
features:
  kind: mfcc
