# Over `noisy`: the recogniser on plain features, for as long as stages 3 and 4 take with `recvccap`.
recrep:
  enabled: false
asr:
  epochs: 93
