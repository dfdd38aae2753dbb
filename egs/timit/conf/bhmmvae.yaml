features:
  kind: mfcc
