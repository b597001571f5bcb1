"""Ask a cluster and DNS, and report facts. A lookup that fails is reported as failed, never as empty."""
