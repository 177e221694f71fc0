"""Follows one fact of a job in each module: tensors, models, optimizers, devices, writes, rank dependence."""
