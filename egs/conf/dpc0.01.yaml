units:
  concentration: 0.01
