"""Discovery through every kind of kubeconfig, with few rights, and when the cluster is not there."""

import base64
import json
import os
import socket
import subprocess
import sys
import threading
import time

import pytest

from lab import fixtures
from lab.processes import PODFENCE, free_port
from pulumi_podfence.discovery import client, resolver
from pulumi_podfence.model.errors import Unavailable
from pulumi_podfence.model.objects import Ref
from tests.helpers import FENCED, allowed, on_stack, one_pool, podfence


def discovered(*more):
    return json.loads(podfence("discover", "-o", "json", *more).stdout)["facts"]


def test_all_slices_with_their_own_ports_and_the_facts_file_round_trip(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 1)
    plane.load(
        [fixtures.endpoint_slice(Ref("default", "kubernetes"), ["192.0.2.10", "192.0.2.11"], {"https": 2040}, "more")]
    )
    assert discovered()["apiServerEndpoints"]["values"] == ["192.0.2.10:2040", "192.0.2.10:6443", "192.0.2.11:2040"]
    for form in ("json", "yaml"):
        (file := tmp_path / "facts").write_text(on_stack("discover", "-o", form, config=FENCED).stdout)
        assert on_stack("render", "--facts", file, config=FENCED).stdout == on_stack("render", config=FENCED).stdout


def test_the_number_of_requests_does_not_grow_with_the_components(plane, proxy):
    counts = []
    for number in (1, 1000):
        between = proxy()
        on_stack(
            "render",
            "-o",
            "json",
            "--kubeconfig",
            between.kubeconfig,
            config={"controlPlanes": [{"name": f"t{n}"} for n in range(number)]},
        )
        counts.append(len(between.requests))
        assert {method for method, _ in between.requests} == {"GET"}
    assert counts[0] == counts[1]


def test_what_is_given_or_not_needed_is_not_looked_up(plane, proxy):
    plane.load([fixtures.namespace("workers")])
    plane.kubectl(
        "create", "role", "r", "-n", "workers", "--verb=list", "--resource=networkpolicies,configmaps,deployments"
    )
    plane.kubectl("create", "rolebinding", "r", "-n", "workers", "--role=r", "--user=limited")
    between = proxy("limited")
    config = one_pool(createNamespace=False, egress=[{"to": "apiServer"}])
    refused = on_stack("render", "--kubeconfig", between.kubeconfig, config=config, status=3)
    assert 'cannot list resource "endpointslices"' in refused.stderr and not refused.stdout
    between.requests.clear()
    config["cluster"] = {"apiServer": {"cidrs": ["192.0.2.0/28"], "ports": [6443], "clusterIps": ["10.96.0.1"]}}
    made = json.loads(on_stack("render", "-o", "json", "--kubeconfig", between.kubeconfig, config=config).stdout)[
        "items"
    ][0]
    assert allowed(made) == {"192.0.2.0/28", "10.96.0.1"}
    assert not [path for _, path in between.requests if any(word in path for word in ("nodes", "service", "slices"))]
    plane.kubectl("delete", "role,rolebinding", "r", "-n", "workers")


@pytest.mark.parametrize("fault", ["closed", "silent", "unauthorized", "plugin"])
def test_a_cluster_that_cannot_be_asked_is_exit_3_and_prints_nothing_secret(plane, fault):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = {"closed": free_port(), "silent": silent.getsockname()[1]}
        kubeconfig = plane.kubeconfig_for(
            "s3cret", fault, f"https://user:s3cret@127.0.0.1:{servers[fault]}" if fault in servers else ""
        )
        if fault == "plugin":
            plugin = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}}
            kubeconfig.write_text(
                json.dumps(json.loads(kubeconfig.read_text()) | {"users": [{"name": "lab", "user": plugin}]})
            )
        began = time.monotonic()
        result = on_stack("render", "--kubeconfig", kubeconfig, config=FENCED, status=3)
    assert time.monotonic() - began < 15  # The promised deadline, which is twice the client's own.
    words = {"closed": "refused", "silent": "timed out", "unauthorized": "401", "plugin": "credentials"}
    assert words[fault] in result.stderr and "s3cret" not in result.output and not result.stdout


@pytest.fixture
def tunnel():
    """An HTTP proxy that only tunnels to loopback. Yields its URL and the requests that it saw."""
    seen = []

    def pump(source, target):
        with source:
            try:
                while data := source.recv(65536):
                    target.sendall(data)
            except OSError:
                return

    def serve(listener):
        while True:
            try:
                near = listener.accept()[0]
            except OSError:
                return
            seen.append(near.recv(4096).decode())
            far = socket.create_connection(("127.0.0.1", int(seen[-1].split()[1].rpartition(":")[2])))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for pair in ((near, far), (far, near)):
                threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", seen


FORMS = ["inline CA", "relative paths", "insecure", "exec", "impersonation", "proxy", "nulls"]


@pytest.mark.parametrize("form", FORMS)
def test_kubeconfigs_that_kubectl_accepts(plane, tmp_path, tunnel, form):
    config = json.loads(plane.kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    (tmp_path / "ca.crt").write_bytes(plane.ca.read_bytes())
    (tmp_path / "token").write_text("admin\n")
    credential = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": "admin"},
    }
    (tmp_path / "plugin").write_text(f"#!{sys.executable}\nprint({json.dumps(credential)!r})\n")
    (tmp_path / "plugin").chmod(0o755)
    match form:
        case "inline CA":
            cluster["certificate-authority-data"] = base64.b64encode(plane.ca.read_bytes()).decode()
            del cluster["certificate-authority"]
        case "relative paths":
            cluster["certificate-authority"] = "ca.crt"
            user.update(token=None, tokenFile="token")
        case "insecure":
            cluster.update({"certificate-authority": "", "insecure-skip-tls-verify": True})
        case "exec":
            user.update(
                token=None,
                exec={
                    "apiVersion": credential["apiVersion"],
                    "command": "./plugin",
                    "interactiveMode": "Never",
                    "env": None,
                },
            )
        case "impersonation":
            user.update({"as": "limited", "as-groups": ["nobody", "system:masters"]})
        case "proxy":
            cluster["proxy-url"] = tunnel[0]
        case "nulls":
            config["users"].append({"name": "other", "user": None})
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    subprocess.run(
        [plane._bin / "kubectl", f"--kubeconfig={file}", "get", "--raw=/version"], check=True, capture_output=True
    )
    tunnel[1].clear()
    assert discovered("--kubeconfig", file)["nodes"]["values"] == ["172.18.0.2"]
    assert bool(tunnel[1]) == (form == "proxy")


def test_merged_kubeconfigs_and_contexts(plane, tmp_path, monkeypatch):
    first = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "lab", "user": "lab"}}],
        "users": [{"name": "lab", "user": {"token": "admin"}}],
    }
    (tmp_path / "first").write_text(json.dumps(first))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'missing'}:{tmp_path / 'first'}:{plane.kubeconfig_for('wrong')}")
    assert discovered() == discovered("--context", "lab")
    assert "did you mean 'lab'" in podfence("discover", "--context", "lob", status=2).stderr
    config = FENCED | {"kubernetes:kubeconfig": str(plane.kubeconfig_for("wrong"))}
    assert "401" in on_stack("render", config=config, status=3).stderr


def test_names_follow_the_hosts_file_and_the_systems_resolvers(dns, tmp_path, monkeypatch):
    server = dns({"api": ["198.51.100.1", "2001:db8::1"], "pinned": ["198.51.100.2"]})
    (tmp_path / "hosts").write_text("203.0.113.1 other Pinned.example.test # a comment\n")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch example.test\n")
    monkeypatch.setattr(resolver, "HOSTS_FILE", tmp_path / "hosts")
    monkeypatch.setattr(resolver, "RESOLV_CONF", str(tmp_path / "resolv.conf"))
    reset = resolver.dns.resolver.Resolver.reset

    def on_the_labs_port(self):
        reset(self)
        self.port = int(server.address.rpartition(":")[2])

    monkeypatch.setattr(resolver.dns.resolver.Resolver, "reset", on_the_labs_port)
    assert resolver.resolve("api").values == {"198.51.100.1", "2001:db8::1"}
    assert resolver.resolve("pinned.example.test").values == {"203.0.113.1"}
    assert resolver.resolve("pinned.example.test", [server.address]).values == {"198.51.100.2"}
    with pytest.raises(Unavailable, match="NXDOMAIN"):
        resolver.resolve("nothing.example.test", [server.address])


def test_analysis_of_the_live_cluster_and_of_what_kubectl_prints(plane):
    web = {"app": "web"}
    plane.load(
        [
            fixtures.namespace("shop"),
            fixtures.deployment("shop/web", web),
            fixtures.pod("shop/client", {}, ["10.244.0.9"]),
        ]
    )
    plane.load([fixtures.policy("shop/web", web, ingress=[{"from": [{"podSelector": {}}], "ports": [{"port": 80}]}])])
    printed = plane.kubectl("get", "ns,deploy,pods,netpol", "-A", "-o", "yaml").stdout
    for source in ([], ["-m", "-"]):
        assert "shop/web ingress[0]" in podfence("can", "10.244.0.9", "shop/web", 80, *source, stdin=printed).stdout
        podfence("can", "shop/client", "shop/web", 81, *source, stdin=printed, status=1)
    changes = on_stack("diff", config={"namespaces": [{"name": "shop"}]}, status=1).stdout
    assert "- shop/" in changes and "+ " not in changes


def test_slow_work_shows_progress_on_a_terminal(plane, proxy):
    between = proxy()
    between.intercept = lambda *_: time.sleep(1)
    screen, terminal = os.openpty()
    command = [*PODFENCE, "drift", "check", f"--kubeconfig={between.kubeconfig}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, check=True)
    assert b"checking (" in os.read(screen, 4096) and done.stdout == "0 policies, 0 findings repaired: no drift\n"
    os.close(screen), os.close(terminal)
