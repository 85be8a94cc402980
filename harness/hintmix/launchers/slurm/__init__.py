"""Submits an experiment to Slurm as job arrays."""
