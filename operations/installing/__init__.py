"""What `gpu-portal init` does: look at a cluster, write a folder of settings, and say what root must add there."""
