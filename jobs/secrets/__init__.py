"""A person's secrets, such as HF_TOKEN. Each is a private file in their home folder, which a job reads when it runs."""
