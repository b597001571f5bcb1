"""The one compiler: intent and facts in, manifests out. No I/O."""
