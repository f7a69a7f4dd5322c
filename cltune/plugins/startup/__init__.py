"""A folder for the PYTHONPATH of a trainer's command, so it must hold nothing else."""
