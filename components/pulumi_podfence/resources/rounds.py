"""A round: the components that are discovered for, checked and guarded together.

All components with plain arguments share one round, so one fault stops them all before the first write. One whose
policies wait for an Output has a round of its own, since that Output may come from a resource of the first round.
"""

import asyncio
import traceback
from dataclasses import dataclass, field

import pulumi

from pulumi_podfence.discovery.kubeconfig import Connection
from pulumi_podfence.policies.build import Built
from pulumi_podfence.resources.guard import Guard, describe_connection, describe_policies


def _inside_blocking_call() -> bool:
    """Whether the event loop is being turned by a blocking invoke, in the middle of the program."""
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
    return next((name for name in callers if name in ("_sync_await", "run_forever")), "") == "_sync_await"


async def program_has_run() -> None:
    await asyncio.sleep(0)
    while _inside_blocking_call():
        await asyncio.sleep(0.02)


@dataclass
class Round:
    name: str
    # Known only once every check has passed. Each resource takes an input from it, and so waits for them.
    built: pulumi.Output[Built]
    connection: pulumi.Output[Connection]
    guarded: list[pulumi.Resource] = field(default_factory=list)
    guard: Guard | None = None

    def protect(self, resources: list[pulumi.Resource]) -> None:
        """Put these behind the round's guard, which runs after all of them."""
        self.guarded += resources
        if self.guard is None and resources:
            policies = self.built.apply(lambda built: describe_policies(built.policies.values()))
            after = self.built.apply(lambda _: self.guarded)
            self.guard = Guard(f"{self.name}-guard", self.connection.apply(describe_connection), policies, after)
