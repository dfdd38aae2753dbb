augment:
  speeds: [1]
  freq_masks: 0
  time_masks_per_second: 0
  splice: 0
