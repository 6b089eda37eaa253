"""Specs that break one of the CRDs' rules, and the CRDs as they were before they had any."""

from reconciler.api.crds import definitions
from tests.api.builders import role, roleset_spec, service_spec

BUDGET = "use a whole number such as 1 or a percentage such as 25%"
_RULES = ("x-kubernetes-validations", "x-kubernetes-list-type", "x-kubernetes-list-map-keys", "maxItems")


def selecting(operator, key="app", *values):
    expression = {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
    return service_spec(selector={"matchExpressions": [expression]})


# Each by name: the spec, and what the refusal says.
GROUPS = {
    "twins": (roleset_spec(role(), role()), "roles[1]: Duplicate value"),
    "empty-name": (roleset_spec(role("")), "a role has no name"),
    "no-name": (roleset_spec({"replicas": 1}), "a role has no name"),
    "role-word": (roleset_spec(role(updateStrategy={"maxUnavailable": "one"})), BUDGET),
    "role-negative": (roleset_spec(role(updateStrategy={"maxSurge": -1})), BUDGET),
    "role-fraction": (
        roleset_spec(role(updateStrategy={"maxSurge": "2.5%"})),
        "maxSurge in body should match",
    ),
    "role-tolerance": (roleset_spec(role(disruptionTolerance={"maxUnavailable": "1"})), BUDGET),
    "options": (roleset_spec(roleOptions={"prefil": {}}), "a key names no role"),
    "options-alone": ({"roleOptions": {"decode": {}}}, "a key names no role"),
    "starts-after": (
        roleset_spec(roleOptions={"decode": {"startsAfter": ["ruter"]}}),
        "a startsAfter names no role",
    ),
}
SERVICES = {
    **{name: (service_spec(spec), said) for name, (spec, said) in GROUPS.items()},
    "other-value": (service_spec(selector={"matchLabels": {"app": "code"}}), "does not match"),
    "other-key": (service_spec(selector={"matchLabels": {"team": "chat"}}), "does not match"),
    "no-labels": (service_spec(template={}), "spec.selector.matchLabels: Invalid"),
    "in": (selecting("In", "app", "code"), "spec.selector.matchExpressions: Invalid"),
    "in-nothing": (selecting("In"), "does not match"),
    "in-absent": (selecting("In", "team", "ml"), "does not match"),
    "not-in": (selecting("NotIn", "app", "code", "chat"), "does not match"),
    "exists": (selecting("Exists", "team"), "does not match"),
    "does-not-exist": (selecting("DoesNotExist"), "does not match"),
    "operator": (selecting("Equals", "app", "chat"), "does not match"),
    "word": (service_spec(updateStrategy={"maxUnavailable": "one"}), BUDGET),
    "negative": (service_spec(updateStrategy={"maxSurge": -1}), BUDGET),
    "negative-share": (service_spec(updateStrategy={"maxSurge": "-5%"}), "maxSurge in body should match"),
    "partition": (service_spec(updateStrategy={"partition": "half"}), BUDGET),
    "tolerance": (service_spec(disruptionTolerance={"maxUnavailable": -1}), BUDGET),
    "target": (service_spec(scaleTargetRole="prefill"), "spec.scaleTargetRole: Invalid"),
    "pool": (service_spec(mode="Pooled", replicas=2), "mode Pooled allows at most 1 replica"),
}


def lenient_definitions():
    """They also store no default for a service's `replicas`."""

    def lenient(node):
        if isinstance(node, list):
            return list(map(lenient, node))
        if not isinstance(node, dict):
            return node
        dropped = (*_RULES, *["pattern"] * ("x-kubernetes-int-or-string" in node))
        return {key: lenient(value) for key, value in node.items() if key not in dropped}

    found = lenient(definitions())
    spec = found[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["replicas"]["default"]
    return found
