"""Who can reach what under a set of NetworkPolicies, and why. No I/O."""
