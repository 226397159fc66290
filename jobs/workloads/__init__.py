"""Jobs on Ray and Kubernetes: their forms, their code, and their namespaces."""
