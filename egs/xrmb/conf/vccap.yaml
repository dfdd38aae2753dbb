encoder:
  window: 35
  window_dims: [1024, 1024, 1024]
