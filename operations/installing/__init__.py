"""`gpu-portal init` looks at a cluster, writes a folder of settings, and says what root must add there."""
