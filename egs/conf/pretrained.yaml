# Outside data: the input is a layer of a pretrained model. Name another with features.model and features.layer.
features:
  kind: pretrained
  model: openai/whisper-base  # Multilingual. docs/pretrained.md compares the choices.
encoder:
  input_dim: 80
units:
  encoder: identity
  delta_order: 0
  silence: false  # Loudness cannot be read from these features.
  max_hours: 1  # About a gigabyte.
