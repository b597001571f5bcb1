"""Register a component's objects, in the order that causes no outage. Their names here are stored in Pulumi's state."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

import pulumi

from pulumi_podfence.model import names
from pulumi_podfence.model.objects import Manifest
from pulumi_podfence.policies.build import Built
from pulumi_podfence.policies.plan import OPEN, Plan
from pulumi_podfence.policies.recipe import read_recipe
from pulumi_podfence.resources.inputs import PENDING
from pulumi_podfence.resources.network import ClusterNetwork
from pulumi_podfence.resources.objects import KubernetesObject

Resources = list[pulumi.Resource]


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
        self._parent, self._network, self._built, self._skeleton, self._settled = (
            parent,
            network,
            built,
            skeleton,
            settled,
        )
        self._home = skeleton.component.home
        self._earlier: Resources = []
        self._policies: list[KubernetesObject] = []
        if skeleton.namespace:
            made = self._register("namespace", skeleton.namespace, self._from(lambda _, plan: plan.namespace), [])
            self._lay_foundation(made)

    def _from(self, pick: Callable[[Built, Plan], Any]) -> pulumi.Output[Any]:
        key = self._skeleton.labels[names.COMPONENT]
        return self._built.apply(lambda built: pick(built, built.plan_of[key]))

    def _lay_foundation(self, made: pulumi.Resource) -> None:
        self._earlier.append(made)
        if self._home != PENDING:
            self._network.foundations.setdefault(self._home, []).append(made)

    def _register(self, suffix: str, shape: Manifest, final: pulumi.Output[Any], after: Any) -> KubernetesObject:
        def field(*path: str) -> pulumi.Output[Any]:
            return final.apply(lambda made: made[path[0]][path[1]] if path[1:] else made[path[0]])

        properties: Manifest = {key: shape[key] if key in ("apiVersion", "kind") else field(key) for key in shape}
        if not self._settled:
            # With an unknown name or namespace, a preview would show a replacement where there will be an update.
            stated = shape["metadata"]
            known = {key: stated[key] for key in ("name", "namespace") if key in stated and PENDING not in stated[key]}
            properties["metadata"] = {key: known.get(key) or field("metadata", key) for key in stated}
        name = f"{self._parent.pulumi_resource_name}:{suffix}"
        return KubernetesObject(name, properties, self._parent, self._network.provider, after)

    def _after(self, namespace: str, own: Resources, *, is_allow_all: bool = False) -> Any:
        """`own`, and what other components lay down in that namespace before any policy may come."""

        def gather(_: object = None) -> Resources:
            laid = self._network.foundations.get(namespace, [])
            first = [made for made in laid if not is_allow_all or made.pulumi_resource_type.endswith(":Namespace")]
            return list(dict.fromkeys([*own, *first]))

        # In a program, only earlier components count: a later one may have been told to wait for this one.
        return self._built.apply(gather) if self._network.whole_stack else gather()

    def policies(self) -> list[KubernetesObject]:
        for stage, group in groupby(enumerate(self._skeleton.policies), lambda item: item[1].stage):
            before = list(self._earlier)
            for index, policy in group:
                metadata = {**policy.ref._asdict(), "labels": {}, "annotations": {}}
                metadata |= {"ownerReferences": []} if read_recipe(policy.rules).owner else {}
                shape = {
                    "apiVersion": "networking.k8s.io/v1",
                    "kind": "NetworkPolicy",
                    "metadata": metadata,
                    "spec": {},
                }
                final = self._from(lambda built, plan, index=index: built.policies[plan.policies[index].ref])  # type: ignore[misc]
                made = self._register(
                    policy.ref.name, shape, final, self._after(policy.ref.namespace, before, is_allow_all=stage == OPEN)
                )
                (self._lay_foundation if stage == OPEN else self._earlier.append)(made)
                self._policies.append(made)
                if policy.ref.namespace != PENDING:
                    self._network.policies_in.setdefault(policy.ref.namespace, []).append(made)
        return self._policies

    def others(self, late: pulumi.Output[list[Manifest]] | None) -> dict[str, KubernetesObject]:
        """By kind. Pods come after every policy that is declared for their namespace so far."""
        found: dict[str, KubernetesObject] = {}
        self._settled &= late is None
        for index, shape in enumerate(self._skeleton.others):
            listed = late if late is not None else self._from(lambda _, plan: plan.others)
            after = self._after(
                self._home, [*self._earlier, *self._network.policies_in.get(self._home, ()), *found.values()]
            )
            found[shape["kind"]] = self._register(shape["kind"].lower(), shape, listed.apply(itemgetter(index)), after)
        return found

    def inventory(self) -> Resources:
        """It depends on the policies, so it is deleted before them, which tells the watcher to let them go."""
        if not (shape := self._skeleton.inventory):
            return []
        return [self._register("inventory", shape, self._from(lambda _, plan: plan.inventory), list(self._policies))]

    def namespace_name(self) -> pulumi.Output[str]:
        home: Any = self._from(lambda _, plan: plan.component.home) if self._home == PENDING else self._home
        return pulumi.Output.all(home, *(made.urn for made in self._earlier)).apply(itemgetter(0))
