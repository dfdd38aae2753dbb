units:
  covariance: full
