"""Register a component's objects in an order that causes no outage. Their names here are stored in Pulumi's state."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import pulumi

from pulumi_podfence.model import names
from pulumi_podfence.model.objects import Manifest, dig
from pulumi_podfence.policies.build import Built
from pulumi_podfence.policies.plan import OPEN, Plan, PlannedPolicy
from pulumi_podfence.policies.recipe import read_recipe
from pulumi_podfence.resources.inputs import PENDING
from pulumi_podfence.resources.network import ClusterNetwork
from pulumi_podfence.resources.objects import KubernetesObject

Resources = list[pulumi.Resource]


def _shape(policy: PlannedPolicy) -> Manifest:
    """The keys that a policy will have."""
    metadata: Manifest = {**policy.ref._asdict(), "labels": {}, "annotations": {}}
    metadata |= {"ownerReferences": []} if read_recipe(policy.rules).owner else {}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": {}}


class Children:
    """`skeleton` says which objects exist. Unless it is `settled`, some of its values are stand-ins."""

    def __init__(
        self,
        parent: pulumi.Resource,
        network: ClusterNetwork,
        built: pulumi.Output[Built],
        skeleton: Plan,
        *,
        settled: bool,
    ) -> None:
        self._parent, self._network, self._built = parent, network, built
        self._skeleton, self._settled, self._home = skeleton, settled, skeleton.component.home
        self._earlier: Resources = []
        self._policies: list[KubernetesObject] = []
        if skeleton.namespace:
            self._lay_foundation(
                self._register("namespace", skeleton.namespace, lambda built: self._plan(built).namespace, [])
            )

    def _plan(self, built: Built) -> Plan:
        return built.plan_of[self._skeleton.labels[names.COMPONENT]]

    def _policy(self, index: int, built: Built) -> Manifest:
        return built.policies[self._plan(built).policies[index].ref]

    def _other(self, index: int, built: Built) -> Manifest:
        return self._plan(built).others[index]

    def _lay_foundation(self, made: pulumi.Resource) -> None:
        self._earlier.append(made)
        if self._home != PENDING:
            self._network.foundations.setdefault(self._home, []).append(made)

    def _register(
        self,
        suffix: str,
        shape: Manifest,
        pick: Callable[[Any], object],
        after: Any,
        source: pulumi.Output[Any] | None = None,
    ) -> KubernetesObject:
        """The object is what `pick` finds in `source`, or else in the checked round."""

        def field(*path: str) -> pulumi.Output[Any]:
            return (self._built if source is None else source).apply(lambda value: dig(pick(value), *path))

        properties: Manifest = {key: shape[key] if key in ("apiVersion", "kind") else field(key) for key in shape}
        if not self._settled or source is not None:
            # With an unknown name or namespace, a preview would show a replacement where there will be an update.
            stated = shape["metadata"]
            known = {key: stated[key] for key in ("name", "namespace") if stated.get(key, PENDING) != PENDING}
            properties["metadata"] = {key: known[key] if key in known else field("metadata", key) for key in stated}
        name = f"{self._parent.pulumi_resource_name}:{suffix}"
        return KubernetesObject(name, properties, self._parent, self._network.provider, after)

    def _after(self, namespace: str, own: Resources, *, is_allow_all: bool = False) -> Any:
        """`own`, and what other components lay down in that namespace before any policy may come."""

        def gather(_: object = None) -> Resources:
            laid = self._network.foundations.get(namespace, [])
            first = [made for made in laid if not is_allow_all or made.pulumi_resource_type.endswith(":Namespace")]
            return list(dict.fromkeys([*own, *first]))

        # In a program, only earlier components count: a later one may have been told to wait for this one.
        all_ours = namespace == self._home and self._skeleton.namespace and not self._skeleton.component.selector
        return self._built.apply(gather) if self._network.whole_stack and not all_ours else gather()

    def policies(self) -> list[KubernetesObject]:
        for stage, group in groupby(enumerate(self._skeleton.policies), lambda item: item[1].stage):
            before = list(self._earlier)
            for index, policy in group:
                after = self._after(policy.ref.namespace, before, is_allow_all=stage == OPEN)
                made = self._register(policy.ref.name, _shape(policy), partial(self._policy, index), after)
                (self._lay_foundation if stage == OPEN else self._earlier.append)(made)
                self._policies.append(made)
                if policy.ref.namespace != PENDING:
                    self._network.policies_in.setdefault(policy.ref.namespace, []).append(made)
        return self._policies

    def others(self, late: pulumi.Output[list[Manifest]] | None) -> dict[str, KubernetesObject]:
        """By kind. Pods come after every policy that is declared for their namespace so far."""
        found: dict[str, KubernetesObject] = {}
        for index, shape in enumerate(self._skeleton.others):
            before = [*self._earlier, *self._network.policies_in.get(self._home, ()), *found.values()]
            pick: Callable[[Any], object] = partial(self._other, index) if late is None else itemgetter(index)
            found[shape["kind"]] = self._register(
                shape["kind"].lower(), shape, pick, self._after(self._home, before), late
            )
        return found

    def inventory(self) -> Resources:
        """It depends on the policies, so it is deleted before them, which tells the watcher to let them go."""
        if not (shape := self._skeleton.inventory):
            return []
        return [self._register("inventory", shape, lambda built: self._plan(built).inventory, list(self._policies))]

    def namespace_name(self) -> pulumi.Output[str]:
        home: Any = (
            self._home if self._home != PENDING else self._built.apply(lambda built: self._plan(built).component.home)
        )
        return pulumi.Output.all(home, *(made.urn for made in self._earlier)).apply(itemgetter(0))
