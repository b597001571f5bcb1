"""Which CNI runs, and where DNS really is."""

import re
from collections.abc import Iterator

from pulumi_podfence.discovery.client import CILIUM_POLICIES, CONFIG_MAPS, SERVICES, Kind
from pulumi_podfence.discovery.ranges import service_cidrs
from pulumi_podfence.discovery.reader import Extras, Reader
from pulumi_podfence.discovery.services import cluster_ips, fact, slices_of
from pulumi_podfence.model import facts
from pulumi_podfence.model.addresses import address_text, addresses, parse_cidr
from pulumi_podfence.model.errors import Unavailable
from pulumi_podfence.model.facts import Fact, Target
from pulumi_podfence.model.objects import Manifest, Ref, dig, labels_of
from pulumi_podfence.model.ports import Port

_DAEMON_SETS = Kind("apps/v1", "daemonsets")
# Each CNI's DaemonSet. Where two run together, as Calico over the VPC CNI, the earlier one enforces the policies.
_CNIS = {
    "cilium": "cilium",
    "anetd": "cilium",
    "calico-node": "calico",
    "canal": "calico",
    "rke2-canal": "calico",
    "antrea-agent": "antrea",
    "ovnkube-node": "ovn-kubernetes",
    "kube-ovn-cni": "kube-ovn",
    "kube-router": "kube-router",
    "aws-node": "aws-vpc-cni",
    "kindnet": "kindnet",
    "kube-flannel-ds": "flannel",
}
# A tenant may name a DaemonSet as it likes, so only those in the namespaces of the system count.
_SYSTEM = re.compile(r"kube-(system|flannel|ovn|router)|(calico|cilium)(-system)?|(openshift-)?ovn-kubernetes")
_DNS_PORT = Port("TCP", 53, 53)


def _system_daemons(reader: Reader) -> dict[str, Manifest]:
    listed = reader.items(_DAEMON_SETS)
    return {Ref.of(item).name: item for item in listed if _SYSTEM.fullmatch(Ref.of(item).namespace)}


def _arguments(daemon: Manifest) -> str:
    containers = dig(daemon, "spec", "template", "spec", "containers") or ()
    return " ".join(word for item in containers for key in ("command", "args") for word in item.get(key) or ())


def cni(reader: Reader) -> Fact:
    daemons, extras = _system_daemons(reader), Extras(reader)
    daemon = next((daemons[name] for name in _CNIS if name in daemons), None)
    if daemon is None:
        return Fact(frozenset(), "no DaemonSet of a known CNI")
    ref = Ref.of(daemon)
    words = {name := _CNIS[ref.name]}
    if name == "cilium":
        config = dig(extras.get(CONFIG_MAPS, ref.namespace, "cilium-config"), "data") or {}
        shown = {
            facts.CILIUM_POLICIES: reader.serves(CILIUM_POLICIES),
            facts.CILIUM_MATCHES_NODES: "nodes" in config.get("policy-cidr-match-mode", ""),
            facts.UNENFORCED: config.get("enable-policy") == "never",
        }
        words |= {word for word, holds in shown.items() if holds}
    unenforced = name == "flannel" or (
        name == "aws-vpc-cni" and "--enable-network-policy=true" not in _arguments(daemon)
    )
    if unenforced and "kube-network-policies" not in daemons:
        words.add(facts.UNENFORCED)
    return Fact(frozenset(words), f"DaemonSet {ref}", bool(extras.refused))


def _dns_service(reader: Reader, service: Manifest) -> Iterator[Target]:
    """The ClusterIPs on port 53, and the pods on the port where they really listen."""
    ref, selector = Ref.of(service), dig(service, "spec", "selector")
    for port in (port for port in dig(service, "spec", "ports") or () if port["port"] == 53):
        yield from (Target(address, _DNS_PORT) for address in cluster_ips(service))
        numbers = [port.get("targetPort") or 53]
        if isinstance(numbers[0], str):
            listed = (entry for item in slices_of(reader, ref) for entry in item.get("ports") or ())
            numbers = [entry["port"] for entry in listed if (entry.get("name") or "") == port.get("name", "")]
            if not numbers:
                raise Unavailable(f"Service {ref} has no endpoints to show the number of its named port")
        if selector:
            yield from (Target("", Port("TCP", n, n), ref.namespace, tuple(sorted(selector.items()))) for n in numbers)


def _node_local(daemon: Manifest) -> Iterator[Target]:
    stated = re.search(r"-localip[= ](\S+)", _arguments(daemon))
    for address in stated[1].split(",") if stated else ["169.254.20.10"]:
        if re.fullmatch(r"[0-9a-fA-F.:]+", address) and address not in ("0.0.0.0", "::"):
            yield Target(parse_cidr(address), _DNS_PORT)
    # Cilium redirects to these pods and matches them by identity.
    yield Target("", _DNS_PORT, Ref.of(daemon).namespace, (("k8s-app", "node-local-dns"),))


def dns(reader: Reader) -> Fact:
    extras = Extras(reader)
    services = [
        service
        for service in extras.items(SERVICES, "kube-system")
        if "kube-dns" in (labels_of(service).get("k8s-app"), dig(service, "spec", "selector", "k8s-app"))
    ] or list(filter(None, [extras.get(SERVICES, "openshift-dns", "dns-default")]))
    sources = {f"Service {Ref.of(service)}": list(_dns_service(reader, service)) for service in services}
    if not services and extras.refused:
        raise extras.refused[0]
    if not services and any(node["eksAutoMode"] for node in extras.attempt(reader.nodes) or ()):
        firsts = (addresses([cidr]).spans[0][0] for cidr in service_cidrs(reader).values)
        sources["EKS Auto Mode"] = [Target(parse_cidr(address_text(first + 10)), _DNS_PORT) for first in firsts]
    if not any(sources.values()):
        raise Unavailable("there is no DNS Service in kube-system or openshift-dns")
    daemons = extras.attempt(lambda: _system_daemons(reader)) or {}
    for name in sorted(daemons.keys() & {"node-local-dns", "nodelocaldns"}):
        sources["NodeLocal DNSCache"] = list(_node_local(daemons[name]))
    if any(name.startswith("gke-") for name in daemons):
        # Nothing in the cluster tells whether Cloud DNS is in use, since kube-dns runs either way.
        sources["GKE Cloud DNS"] = [Target("169.254.169.254/32", _DNS_PORT)]
    found = (target for listed in sources.values() for target in listed)
    return fact(found, ", ".join(sources), partial=bool(extras.refused))
