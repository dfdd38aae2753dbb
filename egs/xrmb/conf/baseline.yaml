# The two-layer recogniser on the MFCCs.
encoder:
  strides: [1, 1]
view:
  enabled: false
asr:
  freeze_encoder: false
