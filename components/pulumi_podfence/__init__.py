"""Pulumi components that fence worker pools and hosted control planes with NetworkPolicies."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pulumi_podfence.resources import *  # noqa: F403

__all__ = [  # noqa: F405
    "ClusterNetwork",
    "ClusterNetworkArgs",
    "DriftRefresh",
    "DriftRefreshArgs",
    "Egress",
    "Expect",
    "HostedControlPlane",
    "HostedControlPlaneArgs",
    "Ingress",
    "IsolatedNamespace",
    "IsolatedNamespaceArgs",
    "WorkerPool",
    "WorkerPoolArgs",
    "deploy_stack",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # The `podfence` command lives in this package too, and must start without importing Pulumi.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("pulumi_podfence.resources"), name)
