"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback."""

import asyncio
import contextlib
import json
import signal
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping

import aiohttp

from stormray.sandbox import audit
from stormray.sandbox.binaries import Binaries
from stormray.sandbox.errors import SandboxError
from stormray.sandbox.identity import ADMIN, CONTROLLER_MANAGER, SCHEDULER, SandboxCredentials
from stormray.sandbox.processes import Processes

# Extra flags by program, such as {"kube-apiserver": {"watch-cache": "false"}}.
Flags = Mapping[str, Mapping[str, object]]

SERVERS = ("etcd", "kube-apiserver", SCHEDULER, CONTROLLER_MANAGER)
CONTROLLERS = (
    "garbage-collector-controller",
    "namespace-controller",
    "serviceaccount-controller",
    "disruption-controller",
)
BOOT_SECONDS = 120

# etcd has no authentication, so it listens on sockets in the private folder. It wants them named host:port.
_ETCD = "unix://etcd:2379"
_ETCD_PEER = "unix://etcd:2380"
_CLIENT_FLAGS = {"leader-elect": "false", "secure-port": 0, "kube-api-qps": 5000, "kube-api-burst": 10000}


class ControlPlane:
    """Starts, kills, restarts and freezes the programs of one sandbox."""

    def __init__(self, processes: Processes, binaries: Binaries, flags: Flags) -> None:
        self._processes = processes
        self._binaries = binaries
        self._flags = {name: dict(flags.get(name, {})) for name in SERVERS}
        self._port = _free_port()
        self.server = f"https://127.0.0.1:{self._port}"
        self.identity = SandboxCredentials(processes.folder, self.server)
        self.etcd_socket = processes.folder / _ETCD.removeprefix("unix://")

    async def start_api_server(self, log: audit.AuditLog | None) -> None:
        etcd = {
            "data-dir": "etcd",
            "listen-client-urls": _ETCD,
            "advertise-client-urls": _ETCD,
            "listen-peer-urls": _ETCD_PEER,
            "initial-advertise-peer-urls": _ETCD_PEER,
            "initial-cluster": f"default={_ETCD_PEER}",
            "unsafe-no-fsync": "true",
            "enable-grpc-gateway": "false",
            "heartbeat-interval": 20,
            "election-timeout": 100,
            "quota-backend-bytes": 8 * 2**30,
        }
        self._processes.start("etcd", self._binaries.etcd, etcd | self._flags["etcd"])
        # The API server backs off for a second when etcd is not there yet.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                while not self.etcd_socket.exists():
                    await asyncio.sleep(0.01)
        flags = self._api_server_flags(log) | self._flags["kube-apiserver"]
        self._processes.start("kube-apiserver", self._binaries.apiserver, flags)
        await self._wait_for("/readyz", "kube-apiserver")

    async def start_controllers(self, extra: Iterable[str]) -> None:
        scheduler = _CLIENT_FLAGS | {"kubeconfig": self.identity.kubeconfig(SCHEDULER)}
        self._processes.start(SCHEDULER, self._binaries.scheduler, scheduler | self._flags[SCHEDULER])
        manager = _CLIENT_FLAGS | {
            "kubeconfig": self.identity.kubeconfig(CONTROLLER_MANAGER),
            "controllers": ",".join([*CONTROLLERS, *extra]),
        }
        self._processes.start(
            CONTROLLER_MANAGER, self._binaries.controller_manager, manager | self._flags[CONTROLLER_MANAGER]
        )
        # No pod is admitted before its service account exists.
        await self._wait_for("/api/v1/namespaces/default/serviceaccounts/default", CONTROLLER_MANAGER)

    async def kill_api_server(self) -> None:
        await self._processes.kill("kube-apiserver")

    async def restart_api_server(self) -> None:
        await self._processes.restart("kube-apiserver")
        await self._wait_for("/readyz", "kube-apiserver")
        # In a cluster these lose their election and restart. Left running, they back off for up to a minute.
        for name in (SCHEDULER, CONTROLLER_MANAGER):
            await self._processes.restart(name)

    @contextlib.contextmanager
    def api_server_frozen(self) -> Iterator[None]:
        self._processes.send_signal("kube-apiserver", signal.SIGSTOP)
        try:
            yield
        finally:
            self._processes.send_signal("kube-apiserver", signal.SIGCONT)

    async def _wait_for(self, path: str, program: str) -> None:
        trust = ssl.create_default_context(cafile=self.identity.certificate)
        headers = {"Authorization": f"Bearer {self.identity.tokens[ADMIN]}"}
        timeout = aiohttp.ClientTimeout(total=5)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(BOOT_SECONDS), aiohttp.ClientSession(headers=headers) as http:
                while True:
                    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                        async with http.get(self.server + path, ssl=trust, timeout=timeout) as response:
                            if response.ok:
                                return
                    await asyncio.sleep(0.05)
        words = self._processes.last_words(program)
        raise SandboxError(f"the sandbox's {program} was not ready after {BOOT_SECONDS} s: {words}")

    def _api_server_flags(self, log: audit.AuditLog | None) -> dict[str, object]:
        flags: dict[str, object] = {
            "etcd-servers": _ETCD,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.identity.certificate,
            "tls-private-key-file": self.identity.key,
            "token-auth-file": self.identity.token_file,
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.identity.service_account_key,
            "service-account-signing-key-file": self.identity.service_account_key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "allow-privileged": "true",
            # Without the node lifecycle controller, nothing would lift a new node's not-ready taint.
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        if log is not None:
            flags |= {
                "audit-policy-file": self.identity.write("audit-policy.json", json.dumps(audit.POLICY)),
                "audit-log-path": self.identity.write(log.path.name, ""),
                "audit-log-maxsize": 2**20,  # In megabytes: never rotate.
            }
        return flags


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
