"""The Pulumi components. They register resources; what is in them is decided in the layers below."""

from pulumi_podfence.resources.args import (
    ClusterNetworkArgs,
    DriftRefreshArgs,
    Egress,
    Expect,
    HostedControlPlaneArgs,
    Ingress,
    IsolatedNamespaceArgs,
    WorkerPoolArgs,
)
from pulumi_podfence.resources.components import DriftRefresh, HostedControlPlane, IsolatedNamespace, WorkerPool
from pulumi_podfence.resources.network import ClusterNetwork
from pulumi_podfence.resources.program import deploy_stack

__all__ = [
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
