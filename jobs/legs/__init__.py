"""Jobs that keep going until they are done, in legs that Slurm requeues."""
