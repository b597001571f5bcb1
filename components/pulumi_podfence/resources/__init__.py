"""The Pulumi components. They register resources; what is in them is decided in the layers below."""
