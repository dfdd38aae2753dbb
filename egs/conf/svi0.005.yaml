units:
  svi_rate: 0.005
