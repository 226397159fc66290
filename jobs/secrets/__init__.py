"""A person's secrets, such as HF_TOKEN. Each is kept on a cluster: in their home folder, or in a Kubernetes Secret."""
