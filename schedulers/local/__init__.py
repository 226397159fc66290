"""The trial cluster, whose jobs are child processes on this machine."""
