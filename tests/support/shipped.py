"""The manifests as kubectl builds them, and a controller's identity under the RBAC that they ship."""

import asyncio
import json
from pathlib import Path

import yaml

from reconciler.api import keys
from reconciler.kube.resources import LEASES, SERVICE_ACCOUNTS
from tests.support.command import Outcome

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "manifests"
NAMESPACE, NAME = "stormray-system", "stormray"
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:{NAME}"
RBAC_KINDS = {"Namespace", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"}


async def kubectl(sandbox, *arguments, objects=()):
    """`objects` go to its standard input."""
    (cache := sandbox.folder / "kubectl").mkdir(mode=0o700, exist_ok=True)
    process = await asyncio.create_subprocess_exec(
        *(sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig, "--cache-dir", cache),
        *arguments,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    stdout, stderr = await process.communicate("\n".join(map(json.dumps, objects)).encode())
    return Outcome(process.returncode, stdout.decode(), stderr.decode())


async def build(sandbox, folder):
    built = await kubectl(sandbox, "kustomize", MANIFESTS / folder)
    assert (built.status, built.stderr) == (0, "")
    return list(yaml.load_all(built.stdout, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


async def apply(sandbox, objects):
    applied = await kubectl(sandbox, "apply", "--server-side", "-f", "-", objects=objects)
    assert applied.status == 0, applied.stderr


class Account:
    """The shipped ServiceAccount: `Controller(account.kubeconfig, *account.flags)` runs as it."""

    user = ACCOUNT
    # In a pod this is the default.
    flags = ("--lease-namespace", NAMESPACE)

    def __init__(self, sandbox):
        self.sandbox, self._read = sandbox, 0
        self.kubeconfig = str(sandbox.folder / "service-account.kubeconfig")

    async def install(self, objects):
        """Applies the RBAC among `objects`, and asks for a token as the kubelet would."""
        sandbox, client = self.sandbox, self.sandbox.client
        await apply(sandbox, [each for each in objects if each["kind"] in RBAC_KINDS])
        request = json.dumps({"spec": {"expirationSeconds": 6 * 3600}}).encode()
        path = SERVICE_ACCOUNTS.path(NAMESPACE, NAME, "token")
        token = json.loads(await client.transport.request("POST", path, body=request))["status"]["token"]
        config = yaml.safe_load(Path(sandbox.kubeconfig).read_text())
        config["users"][0]["user"] = {"token": token}
        Path(self.kubeconfig).write_text(yaml.safe_dump(config))
        # Those of controllers that earlier tests killed. It would try to vacate them, and may not.
        for lease in await client.list(LEASES, labels=keys.LEASE):
            await client.delete(LEASES, lease["metadata"]["namespace"], lease["metadata"]["name"])
        self.denials()
        return self

    def denials(self):
        """Its requests since the last call that lacked a right. A quota or a dying namespace says 403 too."""
        with (self.sandbox.folder / "audit.log").open("rb") as log:
            log.seek(self._read)
            lines = log.read().split(b"\n")[:-1]
        self._read += sum(map(len, lines)) + len(lines)
        events = (json.loads(line) for line in lines if b'"code":403' in line)
        return [
            each["responseStatus"]["message"]
            for each in events
            if each["user"]["username"] == ACCOUNT
            and (
                each["annotations"]["authorization.k8s.io/decision"] == "forbid"
                or "ownerRef" in each["responseStatus"]["message"]
            )
        ]
