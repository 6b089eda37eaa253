"""Server address, TLS and token, from a kubeconfig or the pod's service account.

kubernetes-asyncio reads them once. Here they are read again on a timer, before a plugin's token
expires, and after a 401.
"""

import asyncio
import logging
import os
import ssl
import tempfile
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config, load_kube_config_from_dict

from reconciler.api.errors import one_line
from reconciler.api.jsontypes import Json
from reconciler.kube.access import Access
from reconciler.kube.errors import KubeError
from reconciler.kube.kubeconfig import existing_files, read_context

log = logging.getLogger(__name__)
# It logs a plugin's failure as well as raising it, which would tell the user twice.
logging.getLogger("kubernetes_asyncio.config.kube_config").setLevel(logging.CRITICAL)

REFRESH_SECONDS = 60.0
PLUGIN_TIMEOUT_SECONDS = 60.0


class BadCredentials(KubeError):
    """The kubeconfig or the service account cannot be used."""


@dataclass(frozen=True)
class Identity:
    """What a request needs to reach the API server and to authenticate there."""

    server: str
    authorization: str | None
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Credentials:
    """The source of a client's `Identity`, which it keeps fresh."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._identity: Identity | None = None
        self._fresh_until = 0.0
        self._lock = asyncio.Lock()
        self._tls: tuple[object, ssl.SSLContext] | None = None

    async def current(self) -> Identity:
        # While one caller refreshes, the others go on with what may well still be valid.
        if self._identity and (time.monotonic() < self._fresh_until or self._lock.locked()):
            return self._identity
        return await self.renew(self._identity)

    async def renew(self, rejected: Identity | None) -> Identity:
        """Read the credentials again, unless another caller has already replaced `rejected`."""
        async with self._lock:
            if self._identity is None or self._identity is rejected:
                try:
                    self._identity, lifetime = await self._load()
                except BadCredentials as error:
                    if self._identity is None:
                        raise
                    log.warning("keeping the previous credentials: %s", error)
                    lifetime = 5.0
                self._fresh_until = time.monotonic() + lifetime
            return self._identity

    async def _load(self) -> tuple[Identity, float]:
        config = Configuration()
        paths = _kubeconfig(self._access)
        try:
            with tempfile.TemporaryDirectory(prefix="stormray-") as scratch:
                if paths is None:
                    lifetime = _load_service_account(config)
                else:
                    context = read_context(paths, self._access.context)
                    # `kubectl config use-context` must not move a running controller to another cluster.
                    self._access = replace(self._access, context=context.name)
                    lifetime = await _load_kubeconfig(context.as_kubeconfig(Path(scratch)), config)
                tls = self._context(config)
            token = (config.api_key.get("BearerToken") or "").strip()
            if not token.isprintable():
                raise ValueError("its token holds a line break or another control character")
        except Exception as error:  # The loader raises whatever its input happens to cause.
            source = f"kubeconfig {paths}" if paths else "the pod's service account"
            raise BadCredentials(f"cannot use {source}: {one_line(error)}") from error
        server = str(config.host).rstrip("/")
        return Identity(server, token or None, tls, config.tls_server_name, config.proxy), lifetime

    def _context(self, config: Configuration) -> ssl.SSLContext:
        """Reused while the certificates are unchanged, because connections are pooled by context."""
        files = (config.ssl_ca_cert, config.cert_file, config.key_file)
        content = (config.verify_ssl, *(Path(file).read_bytes() if file else None for file in files))
        if self._tls is None or self._tls[0] != content:
            context = ssl.create_default_context(cafile=config.ssl_ca_cert)
            # Python 3.13 turns this on, and it refuses CAs that kubectl accepts.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if not config.verify_ssl:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if config.cert_file:
                context.load_cert_chain(config.cert_file, config.key_file)
            self._tls = (content, context)
        return self._tls[1]


def _kubeconfig(access: Access) -> str | None:
    """The file or files to read, or None for the pod's service account."""
    chosen = access.kubeconfig or os.environ.get("KUBECONFIG")
    if not chosen and not access.context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    chosen = chosen or "~/.kube/config"
    if not existing_files(chosen):
        raise BadCredentials(f"no kubeconfig at {chosen}; name one with --kubeconfig")
    return chosen


def _load_service_account(config: Configuration) -> float:
    """Fills `config`, and returns the seconds until it should be read again."""
    incluster_config.InClusterConfigLoader(
        incluster_config.SERVICE_TOKEN_FILENAME,
        incluster_config.SERVICE_CERT_FILENAME,
        try_refresh_token=False,
    ).load_and_set(config)
    return REFRESH_SECONDS


async def _load_kubeconfig(kubeconfig: Json, config: Configuration) -> float:
    """Fills `config`, and returns the seconds until it should be read again."""
    try:
        async with asyncio.timeout(PLUGIN_TIMEOUT_SECONDS):
            loader = await load_kube_config_from_dict(kubeconfig, client_configuration=config)
    except TimeoutError as error:
        raise ValueError(f"its credential plugin did not answer in {PLUGIN_TIMEOUT_SECONDS:g} s") from error
    expiry: datetime | None = getattr(loader, "exec_plugin_expiry", None)
    return max(1.0, 0.8 * (expiry - datetime.now(UTC)).total_seconds()) if expiry else REFRESH_SECONDS
