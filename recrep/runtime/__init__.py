"""Devices, thread and process pools, distributed training and job launchers."""
