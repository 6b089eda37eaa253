"""Server address, TLS and token, from a kubeconfig or the pod's service account.

kubernetes-asyncio reads them once. Here they are read again on a timer, before a plugin's token
expires, and after a 401.
"""

import asyncio
import logging
import os
import ssl
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config, load_kube_config

from reconciler.api.errors import one_line
from reconciler.kube.access import Access
from reconciler.kube.errors import KubeError

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60.0
PLUGIN_TIMEOUT_SECONDS = 60.0


class BadCredentials(KubeError):
    pass


@dataclass(frozen=True)
class Identity:
    server: str
    authorization: str | None
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Credentials:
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
        config, lifetime = Configuration(), REFRESH_SECONDS
        path = self._kubeconfig()
        try:
            if path is None:
                incluster_config.InClusterConfigLoader(
                    incluster_config.SERVICE_TOKEN_FILENAME,
                    incluster_config.SERVICE_CERT_FILENAME,
                    try_refresh_token=False,
                ).load_and_set(config)
            else:
                async with asyncio.timeout(PLUGIN_TIMEOUT_SECONDS):
                    loader = await load_kube_config(path, self._access.context, config, persist_config=False)
                if expiry := getattr(loader, "exec_plugin_expiry", None):
                    lifetime = max(1.0, 0.8 * (expiry - datetime.now(UTC)).total_seconds())
            token = (config.api_key.get("BearerToken") or "").strip()
            identity = Identity(
                config.host.rstrip("/"),
                token or None,
                self._context(config),
                config.tls_server_name,
                config.proxy,
            )
        except Exception as error:  # The loader raises whatever its input happens to cause.
            source = f"kubeconfig {path}" if path else "the pod's service account"
            raise BadCredentials(f"cannot use {source}: {one_line(error)}") from error
        return identity, lifetime

    def _kubeconfig(self) -> str | None:
        """The file or files to read, or None for the pod's service account."""
        chosen = self._access.kubeconfig or os.environ.get("KUBECONFIG")
        if not chosen and not self._access.context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return None
        chosen = chosen or "~/.kube/config"
        if not any(Path(part).expanduser().is_file() for part in chosen.split(os.pathsep)):
            raise BadCredentials(f"no kubeconfig at {chosen}; name one with --kubeconfig")
        return chosen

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
