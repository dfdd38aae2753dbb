"""The trainer, the optimizer and the training sets that tasks share."""
