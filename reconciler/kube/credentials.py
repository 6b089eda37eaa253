"""Server address, TLS, proxy and token, from a kubeconfig or the pod's service account.

They are read again on a timer, before a token expires, and after a 401.
"""

import asyncio
import contextlib
import logging
import os
import ssl
import time
from dataclasses import dataclass, field, replace

from yarl import URL

from reconciler.api.errors import one_line
from reconciler.kube.access import Access
from reconciler.kube.auth.proxies import proxy_for
from reconciler.kube.auth.secret import Secret
from reconciler.kube.auth.service_account import find_service_account, read_service_account
from reconciler.kube.auth.tls import tls_context
from reconciler.kube.auth.user import impersonation, secret_of
from reconciler.kube.errors import KubeError
from reconciler.kube.kubeconfig import Cluster, existing_files, read_context

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60.0


class BadCredentials(KubeError):
    """The kubeconfig or the service account cannot be used."""


@dataclass(frozen=True)
class Identity:
    """What a request needs to reach the API server and to authenticate there."""

    server: str
    tls: ssl.SSLContext
    proxy: URL | None = field(repr=False)
    # A name may repeat.
    headers: list[tuple[str, str]] = field(repr=False)
    secret: Secret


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
        return await self._replace(self._identity, None)

    async def renew(self, rejected: Identity) -> Identity:
        """Read the credentials again, unless another caller has already replaced `rejected`."""
        return await self._replace(rejected, rejected.secret)

    async def _replace(self, old: Identity | None, refused: Secret | None) -> Identity:
        async with self._lock:
            # A refresh on the timer makes a new identity around a plugin's same answer.
            if self._identity is None or self._identity is old or self._identity.secret is refused:
                try:
                    self._identity = await self._load(refused)
                    lifetime = min(REFRESH_SECONDS, max(1.0, self._identity.secret.renew_at - time.time()))
                except BadCredentials as error:
                    if self._identity is None:
                        raise
                    log.warning("keeping the previous credentials: %s", error)
                    lifetime = 5.0
                self._fresh_until = time.monotonic() + lifetime
            return self._identity

    async def _load(self, refused: Secret | None) -> Identity:
        paths = kubeconfig_paths(self._access)
        try:
            if paths is None:
                cluster, secret = read_service_account(find_service_account(self._access.service_account))
                return self._identity_for(cluster, *_route(cluster), [], secret)
            context = read_context(paths, self._access.context)
            # `kubectl config use-context` must not move a running controller to another cluster.
            self._access = replace(self._access, context=context.name)
            # Whatever can be refused is, before a plugin runs or a refresh token is spent.
            route, headers = _route(context.cluster), impersonation(context.user)
            if self._tls is None:
                self._tls_for(context.cluster, Secret())
            secret = await secret_of(context, self._access.terminal, refused)
            return self._identity_for(context.cluster, *route, headers, secret)
        except Exception as error:  # The libraries raise whatever their input happens to cause.
            raise _unusable(paths, error) from error

    def _identity_for(
        self, cluster: Cluster, server: str, proxy: URL | None, headers: list[tuple[str, str]], secret: Secret
    ) -> Identity:
        if not secret.authorization.isprintable():
            raise ValueError("its token holds a line break or another control character")
        if secret.authorization:
            headers = [*headers, ("Authorization", secret.authorization)]
        if cluster.disable_compression:
            headers = [*headers, ("Accept-Encoding", "identity")]
        return Identity(server, self._tls_for(cluster, secret), proxy, headers, secret)

    def _tls_for(self, cluster: Cluster, secret: Secret) -> ssl.SSLContext:
        """Reused while the certificates are unchanged, because connections are pooled by context."""
        authority, verify = cluster.authority(), not cluster.insecure_skip_tls_verify
        if authority and not verify:
            raise ValueError("insecure-skip-tls-verify would ignore its certificate-authority; remove one")
        content = (authority, secret.certificate, secret.key, cluster.tls_server_name, verify)
        if self._tls is None or self._tls[0] != content:
            self._tls = (content, tls_context(*content))
        return self._tls[1]


def kubeconfig_paths(access: Access) -> str | None:
    """The file or files to read, or None for the pod's service account."""
    chosen = access.kubeconfig or os.environ.get("KUBECONFIG")
    if not chosen and not access.context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    chosen = chosen or "~/.kube/config"
    if not existing_files(chosen):
        raise BadCredentials(f"no kubeconfig at {chosen}; name one with --kubeconfig")
    return chosen


def with_service_account(access: Access) -> Access:
    """The same access, with the pod's service account if that is in use, so that no actor need find it."""
    if kubeconfig_paths(access) is not None:
        return access
    try:
        return replace(access, service_account=find_service_account(access.service_account))
    except Exception as error:  # Naming the library's own would import it.
        raise _unusable(None, error) from error


def _unusable(paths: str | None, error: Exception) -> BadCredentials:
    source = f"kubeconfig {paths}" if paths else "the pod's service account"
    return BadCredentials(f"cannot use {source}: {one_line(error)}")


def _route(cluster: Cluster) -> tuple[str, URL | None]:
    """What the path of each request is added to, and the proxy that leads there."""
    server = URL()
    with contextlib.suppress(ValueError):
        server = URL(cluster.server).with_user(None).with_query(None).with_fragment(None)
    if server.scheme not in ("http", "https") or not server.host:
        raise ValueError("its server address is not a URL such as https://HOST:6443 or https://[::1]:6443")
    return str(server).rstrip("/"), proxy_for(server, cluster.proxy_url)
