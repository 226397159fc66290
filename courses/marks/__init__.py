"""Staff adjust, release and export marks, and students compare figures on leaderboards."""
