"""Everything about a component's objects that is settled before any fact is known."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pulumi_podfence.model import names
from pulumi_podfence.model.components import Component, PoolSpec
from pulumi_podfence.model.control_plane import ControlPlaneSpec
from pulumi_podfence.model.errors import InputError, Path, Problem
from pulumi_podfence.model.names import Owner
from pulumi_podfence.model.objects import Manifest, Ref, compact
from pulumi_podfence.model.refresh import RefreshSpec
from pulumi_podfence.model.settings import ClusterSettings
from pulumi_podfence.model.stack import PREFIX, Stack
from pulumi_podfence.policies import manifests, watcher
from pulumi_podfence.policies.profiles.table import Row
from pulumi_podfence.policies.profiles.versions import scheduler_configuration
from pulumi_podfence.policies.recipe import write_recipe
from pulumi_podfence.policies.tables import ALLOW_ALL, Directory, Table
from pulumi_podfence.policies.workloads import deployment

# Policies are written in stages: the allow-all, then those that allow something, then those that only deny.
OPEN, ALLOW, DENY = range(3)


class PlannedPolicy(NamedTuple):
    ref: Ref
    role: str
    rules: str
    stage: int


@dataclass
class Plan:
    component: Component
    path: Path
    labels: dict[str, str]
    policies: list[PlannedPolicy] = field(default_factory=list)
    origins: dict[tuple[str, str, int], Path] = field(default_factory=dict)
    namespace: Manifest | None = None
    # Written after the policies, in this order.
    others: list[Manifest] = field(default_factory=list)
    inventory: Manifest | None = None

    def objects(self) -> Iterator[tuple[str, Ref]]:
        """The kind and place of each object."""
        yield from (("NetworkPolicy", policy.ref) for policy in self.policies)
        yield from ((made["kind"], Ref.of(made)) for made in (self.namespace, *self.others, self.inventory) if made)


def _assemble(
    component: Component, kind: str, rows: Iterable[Row], settings: ClusterSettings, owner: Owner, path: Path
) -> Plan:
    labels = owner.labels() | {names.COMPONENT: names.label_value(f"{kind}.{component.name}")}
    made, cluster = Plan(component, path, labels), compact(settings.data())
    parent = component.owner if isinstance(component, PoolSpec) else None
    listed = []
    for row in rows:
        ref = Ref(row.namespace or component.home, names.object_name(kind, component.name, row.role))
        body = {
            "description": row.description,
            "pods": row.pods or None,
            "ingress": row.ingress,
            "egress": row.egress,
            "labels": component.policy_labels,
            "owner": parent.data() if parent and not row.namespace else None,
            "suspends": row.role == ALLOW_ALL,
        }
        rules = write_recipe(compact({key: value for key, value in body.items() if value is not None}), cluster)
        stage = OPEN if row.role == ALLOW_ALL else ALLOW if row.pods or row.egress else DENY
        made.policies.append(PlannedPolicy(ref, row.role, rules, stage))
        # What is collected with an owner must not be put back, so it is in no inventory.
        listed += [] if body["owner"] else [ref]
    made.policies.sort(key=lambda policy: policy.stage)
    if listed:
        ref = Ref(component.home, names.object_name(kind, component.name, "podfence"))
        made.inventory = manifests.inventory(ref, labels, listed)
    if component.creates_namespace:
        made.namespace = manifests.manifest(
            "v1", "Namespace", Ref("", component.home), component.namespace_labels | labels
        )
    return made


def plan(component: Component, directory: Directory, settings: ClusterSettings, owner: Owner, path: Path) -> Plan:
    table = Table(component, directory, path)
    made = _assemble(component, component.kind, table.rows.values(), settings, owner, path)
    made.origins = table.origins
    if isinstance(component, PoolSpec) and component.image:
        made.others.append(deployment(component, made.labels))
    if isinstance(component, ControlPlaneSpec) and component.scheduler and component.minor:
        configuration = scheduler_configuration(
            component.minor, component.scheduler.profile, component.scheduler.kubeconfig
        )
        data = {"config.json": json.dumps(configuration, indent=2)}
        made.others.append(
            manifests.manifest("v1", "ConfigMap", Ref(component.home, "kube-scheduler"), made.labels, data=data)
        )
    return made


def plan_watcher(spec: RefreshSpec, settings: ClusterSettings, owner: Owner, path: Path) -> Plan:
    made = _assemble(watcher.pool(spec), spec.kind, [watcher.policy(spec)], settings, owner, path)
    made.others = watcher.objects(spec, made.labels)
    return made


def check_together(plans: Iterable[Plan]) -> None:
    """No two components may make one object, or both fence a whole namespace."""
    seen: dict[tuple[str, Ref], Plan] = {}
    problems = []
    for made in plans:
        whole = [] if made.component.selector else [("the fence of namespace", Ref("", made.component.home))]
        for kind, ref in (*whole, *made.objects()):
            if (first := seen.setdefault((kind, ref), made)) is not made:
                fix = "set createNamespace on only one" if kind == "Namespace" else "rename one, or merge the two"
                problems.append(Problem(made.path, f"{kind} {ref} is also made by {first.component.name}; {fix}"))
    if problems:
        raise InputError(problems)


def plan_stack(stack: Stack, owner: Owner) -> list[Plan]:
    directory = Directory()
    for _, component in stack.components():
        directory.add(component)
    plans = [plan(component, directory, stack.cluster, owner, path) for path, component in stack.components()]
    if stack.drift_refresh:
        plans.append(plan_watcher(stack.drift_refresh, stack.cluster, owner, (PREFIX + "driftRefresh",)))
    check_together(plans)
    return plans
