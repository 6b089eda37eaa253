"""Whether the CRDs are there, whose they are, and what would undo them."""

from collections import defaultdict
from collections.abc import Iterator

from reconciler.api import keys
from reconciler.api.crds import definitions
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.text import listed
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.install import require_crds
from reconciler.kube.resources import CRDS, ROLESCALERS
from stormray.common.connection import name_of
from stormray.doctor.findings import Finding, Setup, Severity

INSTALL = "run `stormray install`"
# Not `stormray install`, which would also replace AIBrix's CRDs.
_NO_SCALERS = Finding(
    "warning",
    f"the cluster has no CRD for {ROLESCALERS.plural}, so no role can have a scaler",
    f"run `kubectl apply --server-side -f manifests/crds/{ROLESCALERS.plural}.yaml`, which adds only that",
)


async def check(client: Client, _: Setup) -> list[Finding]:
    try:
        await require_crds(client)
    except KubeError:
        raise
    except StormrayError as error:
        return [Finding("failed", str(error).removesuffix(f"; {INSTALL}"), INSTALL)]
    alike: dict[tuple[Severity, str, str], list[str]] = defaultdict(list)
    absent, frozen = [], []
    for ours in definitions():
        plural = ours["spec"]["names"]["plural"]
        found = await client.list(CRDS, fields=f"metadata.name={name_of(ours)}")
        if not found and plural == ROLESCALERS.plural:
            absent = [_NO_SCALERS]
        for live in found:
            alike[_judge(ours, live)].append(plural)
            if (live["metadata"].get("labels") or {}).get(keys.FROZEN) == "true":
                frozen = [Finding("warning", "the brake stops all deletions", "run `stormray unfreeze`")]
    return [
        *(
            Finding(status, f"{', '.join(names)}: {said}", fix)
            for (status, said, fix), names in alike.items()
        ),
        *absent,
        *frozen,
    ]


def _judge(ours: Json, live: Json) -> tuple[Severity, str, str]:
    wanted, served = _version(ours), _version(live)
    if all(wanted[part] == served.get(part) for part in ("schema", "subresources")):
        return "ok", "as this version of Stormray defines them", ""
    has = set(_fields(served["schema"]["openAPIV3Schema"]))
    # Every version of ours leaves pod templates open, and AIBrix spells them out.
    if any(path.endswith(".containers") for path in has):
        said = (
            "AIBrix's, which drop Stormray's own fields, such as pin and spreadPolicy, "
            "and make an HPA count pods as groups"
        )
        return "warning", said, f"to use those, {INSTALL}, and tell whatever syncs AIBrix to skip these CRDs"
    missing = [
        path
        for path in _fields(wanted["schema"]["openAPIV3Schema"])
        if path not in has and path.rpartition(".")[0] in has
    ]
    if missing:
        return "failed", f"outdated, so the server drops {listed([each[1:] for each in missing])}", INSTALL
    return "warning", "from another version of Stormray", f"use that version here, or {INSTALL}"


def _version(crd: Json) -> Json:
    versions: list[Json] = crd["spec"]["versions"]
    return next(each for each in versions if each["name"] == keys.VERSION)


def _fields(schema: Json, path: str = "") -> Iterator[str]:
    """Paths like `.spec.roles.name`, which pass through lists and maps."""
    yield path
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from (each for each in _fields(inner, path) if each != path)
    for name, inner in (schema.get("properties") or {}).items():
        yield from _fields(inner, f"{path}.{name}")
