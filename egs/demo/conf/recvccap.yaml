# The recogniser takes stage 3's features as they are.
asr:
  freeze_encoder: true
