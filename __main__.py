"""The environment program: the stack's `podfence:` config in, fenced components out."""

import pulumi

from pulumi_podfence import deploy_stack

pulumi.export("facts", deploy_stack().facts)
