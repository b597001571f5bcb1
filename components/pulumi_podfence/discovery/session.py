"""A connection pool with credentials, made by the `kubernetes` package, and the time at which they run out.

That package is slow to import, and commands that work on files never need it, so it is imported where it is used.
"""

import base64
import math
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import urllib3

from pulumi_podfence.discovery import tls
from pulumi_podfence.discovery.kubeconfig import Connection
from pulumi_podfence.model.errors import Unavailable

_REREAD_TOKEN_FILE = 60


class Session(NamedTuple):
    server: str
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict
    expires: float


def _credentials(cluster: dict[str, Any], user: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """The user with tokens and certificates spelled out. The loader would swallow a failing plugin and go on."""
    user = dict(user)
    plugin = user.pop("exec", None)
    if "tokenFile" in user:
        return user | {"token": Path(user.pop("tokenFile")).read_text().strip()}, time.time() + _REREAD_TOKEN_FILE
    if not plugin or user.keys() & {"token", "client-certificate", "client-certificate-data"}:
        return user, math.inf
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    status = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("cluster", cluster)).run()
    if status.get("token"):
        user["token"] = status["token"]
    for key, part in (("client-certificate-data", "clientCertificateData"), ("client-key-data", "clientKeyData")):
        if status.get(part):
            user[key] = base64.b64encode(status[part].encode()).decode()
    expiry = status.get("expirationTimestamp")
    return user, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf


def _headers(user: dict[str, Any], token: str | None) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": "podfence"})
    pairs = [("Authorization", token), ("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    pairs += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        pairs += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    for name, value in pairs:
        if value:
            if not value.strip().isprintable():
                raise ValueError(f"the value for {name} holds control characters")
            headers.add(name, value.strip())
    return headers


def _pool(configuration: Any) -> urllib3.PoolManager:
    from kubernetes.client.rest import RESTClientObject

    configuration.connection_pool_maxsize = 24
    if configuration.proxy and (login := urllib3.util.parse_url(configuration.proxy).auth):
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(login))
    pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    tls.use_own_contexts(pool, verify=configuration.verify_ssl, system_cas=not configuration.ssl_ca_cert)
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return pool


def open_session(connection: Connection) -> Session:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    cluster, user = connection.select()
    if "://" not in cluster["server"]:
        cluster["server"] = f"http://{cluster['server']}"  # As kubectl reads it.
    try:
        user, expires = _credentials(cluster, user)
        chosen = {
            "clusters": [{"name": "chosen", "cluster": cluster}],
            "users": [{"name": "chosen", "user": user}],
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        }
        configuration = Configuration(host=cluster["server"], no_proxy="" if "proxy-url" in cluster else None)
        KubeConfigLoader(chosen, "chosen").load_and_set(configuration)
        server = urllib3.util.parse_url(configuration.host)._replace(auth=None).url
        # Like kubectl, send no credentials in the clear.
        token = configuration.api_key.get("BearerToken") if server.startswith("https:") else None
        return Session(server, _pool(configuration), _headers(user, token), expires)
    except Exception as error:  # The loader and credential plugins raise all kinds.
        reason = "an address in it is malformed" if isinstance(error, urllib3.exceptions.LocationValueError) else error
        raise Unavailable(f"cannot use the kubeconfig's credentials: {reason}") from None
