"""Says why a job failed. `engine` and `rules` need no cluster and no database."""
