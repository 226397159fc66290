"""Shows the jobs that people send without the portal, as with sbatch, beside its own."""
