units:
  svi_rate: 0.01
