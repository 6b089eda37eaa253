"""Other controllers of the same objects: AIBrix's, and other Stormray jobs."""

import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.leases import Lease
from reconciler.kube.resources import LEASES, PODS
from reconciler.placement.wording import listed
from reconciler.runtime.election import EVERY_NAMESPACE
from stormray.doctor.findings import Finding, Setup
from stormray.operate.target import name_of, namespace_of
from stormray.operate.webhooks import webhook_warnings

# The labels of AIBrix's manager, by its chart and by its kustomization. Many operators share the second.
_MANAGERS = ("app.kubernetes.io/component=aibrix-controller-manager", "control-plane=controller-manager")
_THEIRS = "stormservice-controller"
_CONTROLLERS = re.compile(r"(?:^|\0)--?controllers[=\0]([^\0]*)")
# One look cannot see a renewal, so this goes by the clock, and allows for one that is off.
_CLOCK_ERROR = timedelta(minutes=1)


async def check_aibrix(client: Client, _: Setup) -> list[Finding]:
    pods = {
        f"{namespace_of(pod)}/{name_of(pod)}": pod
        for selector in _MANAGERS
        for pod in await client.list(PODS, labels=selector)
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed") and _is_aibrix(pod)
    }
    if active := sorted(name for name, pod in pods.items() if runs_their_controller(pod)):
        message = f"AIBrix's {_THEIRS} runs in pod {listed(active)}, and shares no Lease with Stormray"
        fix = f"give its manager `--controllers=*,-{_THEIRS}`, and wait until the old pod has gone"
        findings = [Finding("failed", message, fix)]
    else:
        findings = [Finding("ok", f"its {_THEIRS} is off" if pods else "no pod runs its controller manager")]
    fix = "as an administrator, take StormServices out of any such webhook's rules"
    return findings + [Finding("warning", said, fix) for said in await webhook_warnings(client)]


def _is_aibrix(pod: Json) -> bool:
    images = (each.get("image", "") for each in pod["spec"]["containers"])
    labels = pod["metadata"].get("labels", {}).values()
    return any("aibrix" in text for text in (name_of(pod), *images, *labels))


def runs_their_controller(pod: Json) -> bool:
    """As its manager reads --controllers: the default is all, and the last word on a name counts."""
    containers = pod["spec"]["containers"]
    words = "\0".join(
        word for each in containers for word in (*each.get("command", ()), *each.get("args", ()))
    )
    chosen = ["*", *_CONTROLLERS.findall(words)][-1]
    about_it = [word for word in map(str.strip, chosen.split(",")) if word in ("*", _THEIRS, f"-{_THEIRS}")]
    return bool(about_it) and about_it[-1] != f"-{_THEIRS}"


async def check_stormray(client: Client, setup: Setup) -> list[Finding]:
    leases = [Lease(body, 0) for body in await client.list(LEASES, labels=f"{keys.LEASE}=job")]
    return judge_jobs(leases, setup, datetime.now(UTC))


def judge_jobs(leases: Sequence[Lease], setup: Setup, now: datetime) -> list[Finding]:
    ours = setup.namespace or EVERY_NAMESPACE
    leaders = [each for each in leases if _leads(each, now) and _overlap(_scope(each), ours)]
    for one, other in itertools.combinations(leaders, 2):
        if _overlap(_scope(one), _scope(other)):
            fix = "stop one, and give both one --lease-namespace or the right to list all Leases"
            return [Finding("failed", f"two jobs write at once: {_about(one)}, and {_about(other)}", fix)]
    findings = [
        Finding("ok", _about(each))
        if _scope(each) == ours and setup.lease_namespace in (None, each.key[0])
        else Finding(
            "warning",
            f"{_about(each)}, so a job with these settings would stand by",
            "if that is the job to check, give its -n and --lease-namespace; otherwise stop it",
        )
        for each in leaders
    ]
    return findings or [Finding("ok", "no Stormray job leads, so one that starts will")]


def _leads(lease: Lease, now: datetime) -> bool:
    holder, renewed = lease.renewal
    if not (holder and renewed and lease.note(keys.LEASE_LEADING) == "true"):
        return False
    duration = timedelta(seconds=lease.spec.get("leaseDurationSeconds") or 0)
    return now - datetime.fromisoformat(renewed) < duration + _CLOCK_ERROR


def _scope(lease: Lease) -> str:
    return lease.note(keys.LEASE_SCOPE)


def _overlap(one: str, other: str) -> bool:
    return one == other or EVERY_NAMESPACE in (one, other)


def _about(lease: Lease) -> str:
    scope = "all namespaces" if _scope(lease) == EVERY_NAMESPACE else f"namespace {_scope(lease)}"
    return f"{lease.holder} leads {scope} with the Lease {'/'.join(lease.key)}"
