# The recogniser of the RecRep paper, which decodes with CTC alone, in a recipe whose default is the hybrid.
hybrid:
  enabled: false
