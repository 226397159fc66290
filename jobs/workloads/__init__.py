"""Runs jobs on Ray and Kubernetes, with their forms, their code and their namespaces."""
