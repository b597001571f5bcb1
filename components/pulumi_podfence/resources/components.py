"""The components that fence pods. Each plans its objects at once, and fills them in when its round is checked."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import pulumi
from pulumi.runtime.settings import get_root_resource
from pydantic.alias_generators import to_snake

from pulumi_podfence.model.components import Component, NamespaceSpec, PoolSpec, Workload
from pulumi_podfence.model.control_plane import ControlPlaneSpec
from pulumi_podfence.model.errors import InputError, Path, Problem
from pulumi_podfence.model.objects import Manifest
from pulumi_podfence.model.refresh import RefreshSpec
from pulumi_podfence.model.settings import ClusterSettings
from pulumi_podfence.model.validation import validate
from pulumi_podfence.policies.plan import Plan, plan, plan_watcher
from pulumi_podfence.policies.tables import Directory
from pulumi_podfence.resources.args import (
    DriftRefreshArgs,
    HostedControlPlaneArgs,
    IsolatedNamespaceArgs,
    WorkerPoolArgs,
)
from pulumi_podfence.resources.children import Children
from pulumi_podfence.resources.inputs import PENDING, as_data, outputs_in, plain_errors, resolved, with_stand_ins
from pulumi_podfence.resources.network import ClusterNetwork, Planner
from pulumi_podfence.resources.objects import PACKAGE_TOKEN, KubernetesObject

Spec = Component | RefreshSpec
Options = pulumi.ResourceOptions | None
# These shape a pool's Deployment alone, so the policies do not wait for Outputs in them.
_WORKLOAD_KEYS = frozenset(Workload.model_fields) - {"wait"}


def _shared_network(provider: pulumi.ProviderResource | None) -> ClusterNetwork:
    networks: dict[object, ClusterNetwork] = vars(get_root_resource() or provider or _shared_network).setdefault(
        "_podfence", {}
    )
    if provider not in networks:
        name = f"podfence-{provider.pulumi_resource_name}" if provider else "podfence"
        networks[provider] = ClusterNetwork(
            name, opts=pulumi.ResourceOptions(providers=[provider] if provider else None)
        )
    return networks[provider]


class _Fence(pulumi.ComponentResource):
    _model: ClassVar[type[Spec]]
    _token: ClassVar[str]

    network: ClusterNetwork
    policies: list[KubernetesObject]

    def __init__(self, name: str, args: object, opts: Options) -> None:
        data = as_data(args or {})
        network = data.pop("network", None)
        self._path: Path = tuple(data.pop("_path", [name]))
        self._data = {"name": name} | data
        super().__init__(f"podfence:index:{self._token}", name, None, opts)
        provider = self.get_provider(PACKAGE_TOKEN)
        self.network = network or _shared_network(provider)
        try:
            with plain_errors():
                if provider not in (None, self.network.provider):
                    raise InputError([Problem(self._path, "its provider is not its network's; give both the same one")])
                self._declare(name)
        except pulumi.RunError as failure:
            self.network.abort(failure)
            raise

    @cached_property
    def namespace(self) -> pulumi.Output[str]:
        """Known once the policies exist, so a resource placed in it comes after them."""
        return self._children.namespace_name()

    def _spec(self, data: dict[str, Any]) -> Spec:
        """The arguments, checked, with stand-ins for whatever Outputs are left in them."""
        settled = with_stand_ins(data, self._path, _WORKLOAD_KEYS - {"image"})
        return validate(self._model, settled, self._path, snake_case=True)

    def _plan(self, spec: Spec, directory: Directory, settings: ClusterSettings) -> Plan:
        if isinstance(spec, RefreshSpec):
            return plan_watcher(spec, settings, self.network.owner, self._path)
        return plan(spec, directory, settings, self.network.owner, self._path)

    def _declare(self, name: str) -> None:
        network, spec = self.network, self._spec(self._data)
        if network.components.setdefault((spec.kind, spec.name), self) is not self:
            raise InputError([Problem(self._path, f"{spec.name!r} is used twice; give each its own name")])
        if isinstance(spec, Component):
            network.directory.add(spec)
        self._name_in_cluster = spec.name
        skeleton = self._plan(spec, network.directory, network.settings or ClusterSettings())
        late = self._late_inputs(spec)
        planner: Planner | pulumi.Output[Planner] = partial(self._replan, spec, skeleton)
        if outputs_in(late):
            planner = resolved(late).apply(lambda values: partial(self._replan_late, values, skeleton))
        home = skeleton.component.home
        self._round = network.join(f"{name}-{spec.kind}", planner, None if home == PENDING else home)
        settled = network.settings is not None and not outputs_in(late)
        children = Children(self, network, self._round.built, skeleton, settled=settled)
        self.policies = children.policies()
        self._others = children.others(self._workload() if outputs_in(self._data) else None)
        self._round.protect([*self.policies, *children.inventory()])
        self._children = children
        self.register_outputs({})

    def _late_inputs(self, spec: Spec) -> dict[str, Any]:
        """What the policies depend on: this component's own arguments, and those of the components that it names."""
        late = {"own": self._policy_arguments()}
        rules = (*(spec.ingress or ()), *(spec.egress or ())) if isinstance(spec, Component) else ()
        for peer in (peer for rule in rules for peer in rule.peers):
            key = ("pool", peer.worker_pool) if peer.worker_pool else ("plane", peer.control_plane)
            if other := self.network.components.get(key):
                late[" ".join(map(str, key))] = other._policy_arguments()
        return late

    def _policy_arguments(self) -> dict[str, Any]:
        return {key: value for key, value in self._data.items() if to_snake(key) not in _WORKLOAD_KEYS}

    def _replan(self, spec: Spec, skeleton: Plan, settings: ClusterSettings) -> Plan:
        return skeleton if self.network.settings is not None else self._plan(spec, self._directory(skeleton), settings)

    def _directory(self, skeleton: Plan) -> Directory:
        """The directory as this component saw it, since a fence declared later must not change its objects."""
        fenced = {policy.ref.namespace for policy in skeleton.policies}
        whole = self.network.directory
        return Directory(dict(whole.components), whole.fenced & fenced)

    def _replan_late(self, values: dict[str, Any], skeleton: Plan, settings: ClusterSettings) -> Plan:
        directory = self._directory(skeleton)
        for key, arguments in values.items():
            if key != "own":
                other = self.network.components[tuple(key.split())]
                known = other._spec(other._data | arguments)
                if directory.components[known.kind, known.name].home in directory.fenced:
                    directory.fenced.add(known.home)
                directory.components[known.kind, known.name] = known
        made = self._plan(self._spec(self._data | values["own"]), directory, settings)
        if [policy.role for policy in made.policies] != [policy.role for policy in skeleton.policies]:
            raise InputError([Problem(self._path, "an Output here decides which policies exist; give a plain value")])
        return made

    def _workload(self) -> pulumi.Output[list[Manifest]]:
        """The objects beside the policies, from all arguments' real values."""

        def planned(values: list[Any]) -> list[Manifest]:
            with plain_errors():
                spec = self._spec(values[0])
                if isinstance(spec, Component):
                    spec = spec.model_copy(update={"ingress": None, "egress": None})
                return self._plan(spec, Directory(), ClusterSettings()).others

        return pulumi.Output.all(resolved(self._data), self._round.built).apply(planned)


class WorkerPool(_Fence):
    """A Deployment and its policies; or, given `pods`, only policies for pods that something else runs."""

    _model, _token = PoolSpec, "WorkerPool"
    deployment: KubernetesObject | None

    def __init__(self, name: str, args: WorkerPoolArgs | Mapping[str, Any], opts: Options = None) -> None:
        super().__init__(name, args, opts)
        self.deployment = self._others.get("Deployment")

    def as_peer(self) -> dict[str, str]:
        return {"workerPool": self._name_in_cluster}


class HostedControlPlane(_Fence):
    """The namespace of one hosted control plane, fenced by a profile."""

    _model, _token = ControlPlaneSpec, "HostedControlPlane"
    scheduler_config: KubernetesObject | None

    def __init__(
        self, name: str, args: HostedControlPlaneArgs | Mapping[str, Any] | None = None, opts: Options = None
    ) -> None:
        super().__init__(name, args, opts)
        self.scheduler_config = self._others.get("ConfigMap")

    def as_peer(self) -> dict[str, str]:
        return {"controlPlane": self._name_in_cluster}


class IsolatedNamespace(_Fence):
    """Default deny, DNS and rules for any namespace."""

    _model, _token = NamespaceSpec, "IsolatedNamespace"

    def __init__(
        self, name: str, args: IsolatedNamespaceArgs | Mapping[str, Any] | None = None, opts: Options = None
    ) -> None:
        super().__init__(name, args, opts)

    def as_peer(self) -> dict[str, Any]:
        return {"namespace": self._data.get("namespace", self._name_in_cluster)}


class DriftRefresh(_Fence):
    """The watcher as a Deployment, or `drift repair` as a CronJob. One serves every stack of the cluster."""

    _model, _token = RefreshSpec, "DriftRefresh"
    workload: KubernetesObject

    def __init__(self, name: str, args: DriftRefreshArgs | Mapping[str, Any], opts: Options = None) -> None:
        super().__init__(name, args, opts)
        self.workload = self._others.get("CronJob") or self._others["Deployment"]
