"""Compare the cluster with what its policies should be, and put it right."""
