# Over `claims`: no representation loss, for about as long as RecRep trains.
recrep:
  enabled: false
asr:
  epochs: 20
