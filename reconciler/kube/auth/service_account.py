"""A pod's service account: where it is, and its present token."""

import os
from pathlib import Path

from reconciler.kube.access import ServiceAccount
from reconciler.kube.auth.secret import Secret, bearer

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


def present_token(account: ServiceAccount) -> Secret:
    if not (authorization := bearer(Path(account.token_file).read_text())):
        raise ValueError(f"{account.token_file} is empty")
    return Secret(authorization)
