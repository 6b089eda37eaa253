"""A pod's service account: where it is, and what its files hold."""

import base64
import os
from pathlib import Path

from reconciler.kube.access import ServiceAccount
from reconciler.kube.auth.secret import Secret, bearer
from reconciler.kube.kubeconfig import Cluster

_VARIABLES = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


def find_service_account(known: ServiceAccount | None) -> ServiceAccount:
    """This pod's. One that is `known` will do, unless its pod has another address for the server."""
    environment = tuple(map(os.environ.get, _VARIABLES))
    if known and known.environment == environment:
        return known
    # Importing these loads every generated model, which takes 40 to 70 MiB for as long as the process lives.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import incluster_config

    config, token_file = Configuration(), incluster_config.SERVICE_TOKEN_FILENAME
    incluster_config.InClusterConfigLoader(
        token_file, incluster_config.SERVICE_CERT_FILENAME, try_refresh_token=False
    ).load_and_set(config)
    return ServiceAccount(environment, str(config.host), str(config.ssl_ca_cert), token_file)


def read_service_account(account: ServiceAccount) -> tuple[Cluster, Secret]:
    """What its files hold now."""
    authority = base64.b64encode(_content(account.authority_file)).decode()
    token = _content(account.token_file).decode()
    return Cluster(account.server, certificate_authority_data=authority), Secret(bearer(token))


def _content(path: str) -> bytes:
    """Never empty: without an authority a client would trust the system's, and without a token be nobody."""
    if not (content := Path(path).read_bytes()).strip():
        raise ValueError(f"{path} is empty")
    return content
