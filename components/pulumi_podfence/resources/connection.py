"""Which cluster a Kubernetes provider talks to."""

from typing import Any

import pulumi
from pulumi.output import contains_unknowns
from pulumi.runtime.settings import get_monitor

from pulumi_podfence.discovery.kubeconfig import Connection

_KEYS = ("kubeconfig", "context", "cluster")


def mocks() -> Any:
    """Pulumi's mocks, if this is a unit test. Then no cluster is ever contacted."""
    return getattr(get_monitor(), "mocks", None)


async def connection_of(provider: pulumi.ProviderResource | None) -> Connection | None:
    """None while the provider's settings are unknown, as in a preview of a cluster that does not exist yet."""
    if provider is None:
        return Connection(*(pulumi.runtime.get_config(f"kubernetes:{key}") for key in _KEYS))
    # In a preview even a setting that was left out counts as unknown. Only its value tells the two apart.
    values = [
        await getattr(provider, key).future(with_unknowns=True) if hasattr(provider, key) else None for key in _KEYS
    ]
    return None if contains_unknowns(values) else Connection(*(value or None for value in values))
