"""What a person has on the cluster: files, software and interactive sessions."""
