"""ClusterNetwork: discovery for one cluster, and the checks that all of its components wait for."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import pulumi
from pulumi.output import UNKNOWN

from pulumi_podfence.discovery.client import Cluster
from pulumi_podfence.discovery.kubeconfig import Connection
from pulumi_podfence.drift.ownership import namespace_problems
from pulumi_podfence.drift.preflight import Preflight
from pulumi_podfence.model import facts
from pulumi_podfence.model.errors import InputError, Unavailable
from pulumi_podfence.model.expectation import Expectation
from pulumi_podfence.model.facts import Facts
from pulumi_podfence.model.names import Owner
from pulumi_podfence.model.settings import ClusterSettings
from pulumi_podfence.model.validation import validate
from pulumi_podfence.policies.build import Built
from pulumi_podfence.policies.plan import Plan, check_together
from pulumi_podfence.policies.tables import Directory
from pulumi_podfence.policies.view import View
from pulumi_podfence.resources.args import ClusterNetworkArgs
from pulumi_podfence.resources.connection import connection_of, mocks
from pulumi_podfence.resources.inputs import as_data, as_output, outputs_in, plain_errors, resolved
from pulumi_podfence.resources.objects import PACKAGE_TOKEN
from pulumi_podfence.resources.rounds import Round, program_has_run

Planner = Callable[[ClusterSettings], Plan]


class ClusterNetwork(pulumi.ComponentResource):
    """What is known about one cluster. It asks the cluster of its Kubernetes provider, for each fact once a run."""

    # The values of each fact that was looked up or given. Not the nodes, which are many and change often.
    facts: pulumi.Output[dict[str, list[str]]]

    def __init__(
        self,
        name: str,
        args: ClusterNetworkArgs | Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        data = as_data(args or {})
        with plain_errors():
            stated = enumerate(data.pop("expect", []))
            self._unchecked = [
                (n, validate(Expectation, item, (name, "expect", n), snake_case=True)) for n, item in stated
            ]
            self.settings = None if outputs_in(data) else validate(ClusterSettings, data, (name,), snake_case=True)
        super().__init__("podfence:index:ClusterNetwork", name, None, opts)
        self.owner = Owner(pulumi.get_project(), pulumi.get_stack())
        self.provider = self.get_provider(PACKAGE_TOKEN)
        self.directory = Directory()
        # Set when the stack's config declares all components, so that none is still to come.
        self.whole_stack = False
        # The Namespaces and allow-alls of each namespace, which any other policy there must follow.
        self.foundations: dict[str, list[pulumi.Resource]] = {}
        self.policies_in: dict[str, list[pulumi.Resource]] = {}
        self.components: dict[tuple[str | None, ...], Any] = {}
        self._label = name
        self._done = Built([], Facts())
        self._failure: pulumi.RunError | None = None
        self._lock = asyncio.Lock()
        self._waiting: dict[str, str | None] = {}
        self._planners: list[Planner] | None = []
        connection = asyncio.ensure_future(connection_of(self.provider))
        self._connection = as_output(self._or_unknown(connection))
        self._preflight = asyncio.ensure_future(self._start(data, connection))
        self._first = Round(name, as_output(self._first_round()), self._connection)
        self.facts = self._first.built.apply(
            lambda built: {key: sorted(f.values) for key, f in sorted(built.facts.known.items()) if key != facts.NODES}
        )
        self.register_outputs({"facts": self.facts})

    @property
    def api_server(self) -> pulumi.Output[list[str]]:
        """The API server's addresses, each with its port."""
        return self._addresses(lambda settings: settings.api_server_keys(), lambda view: view.api_server)

    @property
    def dns(self) -> pulumi.Output[list[str]]:
        """The addresses and pods of the cluster's DNS, each with its port."""
        return self._addresses(lambda _: [facts.DNS], lambda view: view.targets(facts.DNS))

    def _addresses(
        self, keys: Callable[[ClusterSettings], list[str]], pick: Callable[[View], Sequence[object]]
    ) -> pulumi.Output[list[str]]:
        async def look_up(_: Built) -> list[str]:
            preflight = cast(Preflight, await self._preflight)
            wanted = set(keys(preflight.settings))
            async with self._lock:
                found = await asyncio.to_thread(preflight.look_up, wanted)
            with plain_errors():
                if key := min(wanted - found.known.keys(), default=""):
                    raise Unavailable(f"could not find out {key}: {found.failed.get(key, 'it is not among the facts')}")
            return sorted(map(str, pick(View(preflight.settings, {key: found.values(key) for key in wanted}))))

        return self._first.built.apply(look_up)

    @staticmethod
    async def _or_unknown(connection: "asyncio.Future[Connection | None]") -> Connection:
        return await connection or cast(Connection, UNKNOWN)

    async def _start(self, data: dict[str, Any], pending: "asyncio.Future[Connection | None]") -> Preflight | None:
        """None in a preview that does not know the cluster or its settings yet."""
        settings = self.settings
        if settings is None:
            if not await (given := resolved(data)).is_known():
                return None
            with plain_errors():
                settings = validate(ClusterSettings, await given.future(), (self._label,), snake_case=True)
        if (connection := await pending) is None:
            return None
        if mocks():
            return Preflight(self.owner, settings, facts=getattr(mocks(), "facts", None))
        return Preflight(self.owner, settings, Cluster(connection))

    def abort(self, failure: pulumi.RunError) -> None:
        """A component was refused. Pulumi would still write those declared before it."""
        self._failure = failure

    def join(self, name: str, planner: "Planner | pulumi.Output[Planner]", namespace: str | None) -> Round:
        """The round of a component. `namespace` is None if it is not known yet."""
        if self._planners is not None and not isinstance(planner, pulumi.Output):
            self._planners.append(planner)
            return self._first
        self._waiting[name] = namespace

        async def own_round(late: Planner) -> Built:
            await self._first.built.future()
            return await self._round([late], name)

        async def warn_if_unknown(built: pulumi.Output[Built]) -> None:
            if not await built.is_known():
                self._warn_unchecked(f"{name} has inputs that are")

        built: pulumi.Output[Built] = pulumi.Output.from_input(planner).apply(cast(Any, own_round))
        as_output(warn_if_unknown(built))
        return Round(name, built, self._connection)

    def _warn_unchecked(self, what: str) -> None:
        pulumi.log.warn(
            f"{what} not known yet, so policies and expectations were not checked; `pulumi up` checks them", self
        )

    async def _first_round(self) -> Built:
        await program_has_run()
        planners, self._planners = self._planners or [], None
        return await self._round(planners)

    async def _round(self, planners: list[Planner], late: str = "") -> Built:
        if self._failure:
            raise self._failure
        if (preflight := await self._preflight) is None:
            self._warn_unchecked("the cluster is")
            return cast(Built, UNKNOWN)
        async with self._lock:
            self._waiting.pop(late, None)
            with plain_errors():
                plans = [planner(preflight.settings) for planner in planners]
                built = await asyncio.to_thread(self._check, preflight, plans)
        for warning in built.warnings:
            pulumi.log.warn(warning, self)
        return built

    def _ready_expectations(self) -> list[tuple[int, Expectation]]:
        """Take out those that no component still to come could bear on."""
        waiting = set(self._waiting.values())

        def is_ready(item: Expectation) -> bool:
            return None not in waiting and not any(
                end.partition("/")[0] in waiting for end in (item.source, item.destination)
            )

        ready = [entry for entry in self._unchecked if is_ready(entry[1])]
        self._unchecked = [entry for entry in self._unchecked if entry not in ready]
        return ready

    def _check(self, preflight: Preflight, plans: list[Plan]) -> Built:
        check_together([*self._done.plans, *plans])
        expectations = self._ready_expectations()
        if not plans and not self._waiting:
            preflight.look_up({*preflight.settings.api_server_keys(), facts.DNS})
        built = preflight.build(plans, [item for _, item in expectations])
        if self.whole_stack and (problems := namespace_problems(plans, preflight.around, self.owner)):
            raise InputError(problems)
        self._done = self._done.followed_by(built)
        built.warnings += preflight.verify(self._done, expectations)
        if built.companions:
            built.warnings.append(
                f"Cilium: {len(built.companions)} CiliumNetworkPolicies are kept by the guard, not listed here"
            )
        if record := getattr(mocks(), "record", None):
            record(self._done, preflight.settings)
        return built
