"""The edits that people make to a policy, each with what it does to traffic."""

import copy
import json

from pulumi_podfence.model.objects import Ref


def _remove_except(spec):
    del spec["egress"][-1]["to"][0]["ipBlock"]["except"]


EDITS = {
    "rule": (lambda spec: spec["egress"].append({}), ["opens"]),
    "peer": (lambda spec: spec["egress"][0]["to"].append({"namespaceSelector": {}}), ["opens"]),
    "port": (lambda spec: spec["egress"][-1]["ports"].append({"port": 22, "protocol": "TCP"}), ["opens"]),
    "direction": (
        lambda spec: spec.update(policyTypes=["Ingress", "Egress"], ingress=[{"from": [{"podSelector": {}}]}]),
        ["closes"],
    ),
    "selector": (lambda spec: spec["podSelector"]["matchLabels"].update(nobody="has-this"), ["opens"]),
    "except": (_remove_except, ["opens"]),
    "field": (lambda spec: spec["egress"][-1]["ports"][0].update(port=80), ["opens", "closes"]),
}
CASES = [(edit, writer) for edit in EDITS for writer in ("kubectl", "manager")]
EGRESS = [{"to": ["dns", "apiServer"]}, {"to": "internet", "ports": [443]}]
# One pool for each case, so that one deployment serves them all.
CONFIG = {
    "workerPools": [
        {
            "name": f"{edit}-{writer}",
            "namespace": "workers",
            "pods": {"app": f"{edit}-{writer}"},
            "egress": EGRESS,
            "createNamespace": not index,
        }
        for index, (edit, writer) in enumerate(CASES)
    ]
}


def tamper(plane, policy, edit, writer="kubectl"):
    ref, spec = Ref.of(policy), copy.deepcopy(policy["spec"])
    EDITS[edit][0](spec)
    if writer == "kubectl":
        plane.kubectl(
            "patch", "networkpolicy", ref.name, "-n", ref.namespace, "--type=merge", "-p", json.dumps({"spec": spec})
        )
    else:
        plane.load(
            [{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": ref._asdict(), "spec": spec}],
            manager="other",
        )


def tamper_with_all(plane):
    """Returns what each policy's edit does to traffic, by the policy's name."""
    effects = {}
    for ref, policy in plane.policies("workers").items():
        edit, writer = ref.name.split("-")[:2]
        tamper(plane, policy, edit, writer)
        effects[ref.name] = EDITS[edit][1]
    assert len(effects) == len(CASES)
    return effects
