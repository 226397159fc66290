"""Tells a user what is wrong with a script before it is queued. `offline` needs no cluster and no database."""
