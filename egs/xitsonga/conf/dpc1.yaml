# The slides' rows that keep as many units as the HMM-VAE has.
units:
  count: 69
  concentration: 1.0
