"""All that comes before a deployment's first write: discovery, memory, ownership and expectations."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from pulumi_podfence.analysis.expectations import facts_for, verify
from pulumi_podfence.discovery import background
from pulumi_podfence.discovery.client import ApiError, Cluster, Kind
from pulumi_podfence.discovery.lookups import discover
from pulumi_podfence.drift.snapshot import by_ref, list_all
from pulumi_podfence.model import names
from pulumi_podfence.model.errors import InputError, Problem
from pulumi_podfence.model.expectation import Expectation
from pulumi_podfence.model.facts import Facts
from pulumi_podfence.model.names import Owner
from pulumi_podfence.model.objects import Manifest, Ref, annotations_of, labels_of
from pulumi_podfence.model.selectors import witness
from pulumi_podfence.model.settings import ClusterSettings
from pulumi_podfence.model.text import brief
from pulumi_podfence.policies.build import Built, build, wanted_facts
from pulumi_podfence.policies.manifests import listed_in
from pulumi_podfence.policies.plan import OPEN, Plan


@dataclass
class Surroundings:
    """What is in the cluster already, by kind. A kind that could not be read is absent."""

    objects: dict[str, dict[Ref, Manifest]] = field(default_factory=dict)

    def of(self, kind: str) -> dict[Ref, Manifest]:
        return self.objects.get(kind, {})


def _read_kind(
    cluster: Cluster, api_version: str, kind: str, refs: set[Ref], needed: bool
) -> dict[Ref, Manifest] | None:
    where = Kind.of(api_version, kind)
    try:
        try:
            return list_all(cluster, where, {ref.namespace for ref in refs} - {""}, bare=kind != "NetworkPolicy")
        except ApiError as error:
            if error.status != 403 or kind == "NetworkPolicy":
                raise
        return by_ref(filter(None, (cluster.get(where, ref) for ref in sorted(refs))))
    except ApiError as error:
        if needed or error.status != 403:
            raise
        return None


def read_surroundings(cluster: Cluster, plans: Sequence[Plan]) -> Surroundings:
    policies = {policy.ref for plan in plans for policy in plan.policies}
    homes = {Ref("", ref.namespace) for ref in policies} | {Ref("", plan.component.home) for plan in plans}
    wanted = {("networking.k8s.io/v1", "NetworkPolicy"): policies, ("v1", "Namespace"): homes}
    for made in (made for plan in plans for made in (*plan.others, plan.inventory) if made):
        wanted.setdefault((made["apiVersion"], made["kind"]), set()).add(Ref.of(made))
    creates = any(plan.namespace for plan in plans)
    reads: dict[str, Future[dict[Ref, Manifest] | None]] = {
        kind: background.start(partial(_read_kind, cluster, version, kind, refs, kind != "Namespace" or creates))
        for (version, kind), refs in wanted.items()
        if refs
    }
    return Surroundings({kind: found for kind, read in reads.items() if (found := read.result()) is not None})


def _is_ours(live: Manifest, owner: Owner, inventory: Manifest | None) -> bool:
    """By its labels; or, for a policy that lost them, by its recipe and our inventory."""
    if Owner.of(labels_of(live)):
        return owner.owns(labels_of(live))
    listed = inventory and owner.owns(labels_of(inventory)) and Ref.of(live) in listed_in(inventory)
    return bool(listed) and names.RULES in annotations_of(live)


def _refusals(plan: Plan, around: Surroundings, owner: Owner) -> Iterator[Problem]:
    inventory = around.of("ConfigMap").get(Ref.of(plan.inventory)) if plan.inventory else None
    for kind, ref in plan.objects():
        if (live := around.of(kind).get(ref)) is None or _is_ours(live, owner, inventory):
            continue
        whose = (
            f"belongs to stack {other.project}/{other.stack}"
            if (other := Owner.of(labels_of(live)))
            else "is not this stack's"
        )
        where = f" -n {ref.namespace}" if ref.namespace else ""
        labels = owner.selector().replace(",", " ")
        first = "Set createNamespace: false to fence it and leave it its owner's. " if kind == "Namespace" else ""
        yield Problem(
            plan.path,
            f"{kind} {ref} exists and {whose}. {first}To hand it over, so that destroy deletes it, remove it from its "
            f"owner's state and run: kubectl label --overwrite{where} {kind.lower()} {ref.name} {labels}",
        )


def namespace_problems(plans: Sequence[Plan], around: Surroundings, owner: Owner) -> list[Problem]:
    """For a whole stack: namespaces that nothing creates, and those that Pulumi would delete from under their pods."""
    created = {plan.component.home for plan in plans if plan.namespace}
    problems = []
    for plan in plans if "Namespace" in around.objects else ():
        for home in sorted({plan.component.home, *(policy.ref.namespace for policy in plan.policies)} - created):
            if (live := around.of("Namespace").get(Ref("", home))) is None:
                problems.append(
                    Problem(plan.path, f"namespace {home} does not exist; create it, or set createNamespace: true")
                )
            elif owner.owns(labels_of(live)):
                message = (
                    f"namespace {home} was created by this stack, and would be deleted with all that is in it. Set "
                    f"createNamespace: true; or `pulumi state delete` it and run: "
                    f"kubectl label namespace {home} {names.STACK}-"
                )
                problems.append(Problem(plan.path, message))
    return problems


def _suspended(built: Built, foreign: list[Manifest]) -> Iterator[str]:
    for plan in built.plans:
        for policy in (policy for policy in plan.policies if policy.stage == OPEN):
            selector = built.policies[policy.ref]["spec"]["podSelector"]
            others = [
                Ref.of(other).name
                for other in (*foreign, *built.policies.values())
                if Ref.of(other).namespace == policy.ref.namespace
                and not plan.labels.items() <= labels_of(other).items()
                and witness(selector, other["spec"].get("podSelector") or {}) is not None
            ]
            also = f", which also suspends these policies there: {brief(sorted(others), 50)}" if others else ""
            yield f"{plan.component.name} is not enforced: its pods are open to everything{also}"


@dataclass
class Preflight:
    """One stack's way into one cluster. Without a cluster, `facts` are all that is known and nothing is remembered."""

    owner: Owner
    settings: ClusterSettings
    cluster: Cluster | None = None
    facts: Facts | None = None
    around: Surroundings = field(default_factory=Surroundings)
    _found: Facts = field(default_factory=Facts)

    def look_up(self, keys: set[str]) -> Facts:
        """The facts so far, with these added. Each is asked for once."""
        if self.facts is not None or self.cluster is None:
            return (self.facts or Facts()).overridden(self.settings.given())
        new = discover(self.cluster, keys - self._found.known.keys() - self._found.failed.keys(), self.settings)
        self._found = Facts(self._found.known | new.known, self._found.failed | new.failed)
        return self._found

    def build(self, plans: Sequence[Plan], expectations: Sequence[Expectation] = (), *, writing: bool = True) -> Built:
        keys = wanted_facts(plans, self.settings) | facts_for(expectations, self.settings)
        asked = background.start(lambda: self.look_up(keys))
        if self.cluster:
            self.around = read_surroundings(self.cluster, plans)
        refusals = [problem for plan in plans for problem in _refusals(plan, self.around, self.owner)]
        if refusals and writing:
            raise InputError(refusals)
        built = build(plans, self.settings, asked.result(), self.around.of("NetworkPolicy"), time.time())
        built.warnings += _suspended(built, self.foreign(built))
        return built

    def foreign(self, built: Built) -> list[Manifest]:
        """Other people's policies in the namespaces of ours."""
        homes = {ref.namespace for ref in built.policies}
        return [
            live | {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
            for ref, live in self.around.of("NetworkPolicy").items()
            if ref.namespace in homes and ref not in built.policies and not self.owner.owns(labels_of(live))
        ]

    def namespaces(self) -> list[Manifest]:
        return [live | {"apiVersion": "v1", "kind": "Namespace"} for live in self.around.of("Namespace").values()]

    def verify(self, built: Built, stated: Sequence[tuple[int, Expectation]]) -> list[str]:
        return verify(built, self.settings, stated, self.namespaces(), self.foreign(built))
