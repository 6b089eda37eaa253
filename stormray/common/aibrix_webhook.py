"""AIBrix's mutating webhook rewrites a StormService through its own types, which drops our fields."""

from reconciler.api.jsontypes import Json
from reconciler.api.keys import GROUP, VERSION
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import STORMSERVICES, Resource

WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
    namespaced=False,
)
_RISK = "AIBrix's drops the fields that Stormray adds, such as pin and whenUnplaceable"
# A rule covers StormServices if each of these lists holds one of its values.
_MATCHING = {
    "apiGroups": {"*", GROUP},
    "apiVersions": {"*", VERSION},
    "resources": {"*", "*/*", STORMSERVICES.plural, f"{STORMSERVICES.plural}/*"},
    "operations": {"*", "CREATE", "UPDATE"},
}


async def webhook_warnings(client: Client) -> list[str]:
    try:
        configurations = await client.list(WEBHOOKS)
    except KubeError as error:
        return [f"could not look for a webhook that mutates StormServices ({error}); {_RISK}"]
    return [
        f"webhook {hook['name']} of {WEBHOOKS.kind} {each['metadata']['name']} mutates StormServices; "
        f"{_RISK}, so remove it before you use them"
        for each in configurations
        for hook in each.get("webhooks") or ()
        if any(map(_covers_services, hook.get("rules") or ()))
    ]


def _covers_services(rule: Json) -> bool:
    listed = all(values.intersection(rule.get(field) or ()) for field, values in _MATCHING.items())
    return listed and rule.get("scope") != "Cluster"
