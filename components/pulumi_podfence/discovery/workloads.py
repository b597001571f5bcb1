"""The objects that analysis of a live cluster needs."""

import re
from collections.abc import Iterator
from functools import partial

from pulumi_podfence.analysis.loading import is_policy_kind
from pulumi_podfence.discovery import background
from pulumi_podfence.discovery.client import ApiError, Cluster, Kind
from pulumi_podfence.model.errors import Unavailable
from pulumi_podfence.model.objects import Manifest

_NEEDED = {"v1": ["Namespace", "Pod"], "networking.k8s.io/v1": ["NetworkPolicy"]}
_HELPFUL = {
    "v1": ["Service"],
    "apps/v1": ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"],
    "batch/v1": ["Job", "CronJob"],
}


def _other_policy_kinds(cluster: Cluster, warnings: list[str]) -> Iterator[tuple[Kind, str]]:
    for group in cluster.request("GET", "/apis")["groups"]:
        version = group["preferredVersion"]["groupVersion"]
        if re.fullmatch(r"[a-z]+(\.(?!networking)[a-z]+)*\.k8s\.io|[a-z]+", group["name"]):
            continue  # Built in.
        try:
            listed = cluster.request("GET", f"/apis/{version}")["resources"]
        except Unavailable as error:
            warnings.append(f"could not see whether {version} holds policies: {error}")
            continue
        yield from (
            (Kind(version, r["name"]), r["kind"]) for r in listed if is_policy_kind(r["kind"]) and "/" not in r["name"]
        )


def read_objects(cluster: Cluster) -> tuple[list[Manifest], list[str]]:
    """The objects, and a warning for each kind that we may not list."""
    warnings: list[str] = []

    def read(where: Kind, kind: str, needed: bool) -> list[Manifest]:
        try:
            return [item | {"apiVersion": where.api_version, "kind": kind} for item in cluster.items(where)]
        except ApiError as error:
            if needed or error.status != 403:
                raise
            warnings.append(f"{kind} objects are left out: {error}")
            return []

    reads = [
        background.start(partial(read, Kind.of(version, kind), kind, table is _NEEDED))
        for table in (_NEEDED, _HELPFUL)
        for version, kinds in table.items()
        for kind in kinds
    ]
    reads += [background.start(partial(read, *found, False)) for found in _other_policy_kinds(cluster, warnings)]
    return [item for listed in reads for item in listed.result()], warnings
