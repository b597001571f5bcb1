"""The watcher of one cluster, from `podfence:driftRefresh`."""

from pulumi_podfence import deploy_stack

deploy_stack()
