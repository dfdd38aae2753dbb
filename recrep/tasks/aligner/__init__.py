"""The task `aligner`: a GMM-HMM that finds the times of words and phones."""
