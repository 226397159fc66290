"""This package manages what a person has on the cluster: files, software and interactive sessions."""
