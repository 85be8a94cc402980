"""Distributes an experiment's cells over local GPUs or Slurm jobs, and tracks their status."""
