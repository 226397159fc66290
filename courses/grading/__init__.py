"""A Slurm job grades each hand-in, under an identity of its own."""
