# As deep as the encoder and the recogniser together, on the MFCCs.
recrep:
  enabled: false
view:
  enabled: false
asr:
  freeze_encoder: false
