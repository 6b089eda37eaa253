"""The rules by which the API server refuses specs that can never work. The controller checks the same again.

An object that is already stored is not held to a rule that it breaks, so it can still be edited and deleted.
Kubernetes' own ratcheting would not do: it ends with any edit beside the fault, and older servers do not
apply it to status writes.
"""

import re
from typing import Final

from reconciler.api.jsontypes import Json
from reconciler.api.models import limits

# The server refuses a rule whose cost it cannot bound, so whatever a rule loops over needs a limit.
MATCH_LABELS: Final = 10_000
MATCH_EXPRESSIONS: Final = 1_000
EXPRESSION_VALUES: Final = 1_000
STARTS_AFTER: Final = 400
_LABEL_VALUE_LENGTH = 63

_LABELS = "self.template.metadata.labels"
_HAS_LABELS = f"has(self.template.metadata) && has({_LABELS})"
_LABELS_MATCH = f"""
    !has(self.selector.matchLabels) || self.selector.matchLabels.all(k,
        {_HAS_LABELS} && k in {_LABELS} && {_LABELS}[k] == self.selector.matchLabels[k])"""
# Gt and Lt are left to the controller.
_EXPRESSIONS_MATCH = f"""
    !has(self.selector.matchExpressions) || self.selector.matchExpressions.all(e,
        {_HAS_LABELS} && e.key in {_LABELS}
        ? e.operator in ['Exists', 'Gt', 'Lt']
            || e.operator == (has(e.values) && {_LABELS}[e.key] in e.values ? 'In' : 'NotIn')
        : e.operator in ['NotIn', 'DoesNotExist'])"""
_TARGET_IS_A_ROLE = """
    !has(self.scaleTargetRole) || self.scaleTargetRole == ''
    || has(self.template.spec) && has(self.template.spec.roles)
        && self.scaleTargetRole in self.template.spec.roles.map(r, r.name)"""
_OPTIONS_ARE_FOR_ROLES = """
    !has(self.roleOptions) || self.roleOptions.all(k, has(self.roles) && k in self.roles.map(r, r.name))"""
_STARTS_AFTER_ROLES = """
    !has(self.roleOptions) || !has(self.roles) || self.roleOptions.all(k,
        !has(self.roleOptions[k].startsAfter)
        || sets.contains(self.roles.map(r, r.name), self.roleOptions[k].startsAfter))"""
_POOL_IS_SINGLE = "!has(self.mode) || self.mode != 'Pooled' || self.replicas <= 1"


def add_rules(kind: str, schema: Json) -> None:
    """Adds them, in place, to the schema of a whole object."""
    spec = schema["properties"]["spec"]
    if kind == "StormService":
        why = "the name becomes a label value, so it may have at most 63 characters"
        _on_create(schema, "size(self.metadata.name) <= 63", {"message": why})
        _service_rules(spec)
    elif kind == "RoleSet":
        _roleset_rules(spec)


def _service_rules(spec: Json) -> None:
    _roleset_rules(_at(spec, "template.spec"))
    _budget_rules(spec, "updateStrategy.partition")
    labels, expressions = _at(spec, "selector.matchLabels"), _at(spec, "selector.matchExpressions")
    labels["maxProperties"] = MATCH_LABELS
    labels["additionalProperties"]["maxLength"] = _LABEL_VALUE_LENGTH
    expressions["maxItems"] = MATCH_EXPRESSIONS
    _at(expressions["items"], "values")["maxItems"] = EXPRESSION_VALUES
    missed = "does not match spec.template.metadata.labels; give the template those labels"
    _require(spec, _LABELS_MATCH, missed, ".selector.matchLabels")
    _require(spec, _EXPRESSIONS_MATCH, missed, ".selector.matchExpressions")
    _require(
        spec, _TARGET_IS_A_ROLE, "names no role; use a name in spec.template.spec.roles", ".scaleTargetRole"
    )
    pooled = "mode Pooled allows at most 1 replica; scale its roles instead, or set mode to Replica"
    _require(spec, _POOL_IS_SINGLE, pooled, ".replicas")


def _roleset_rules(spec: Json) -> None:
    """Repeated names need none, since `name` is the key of `roles`."""
    roles, options = _at(spec, "roles"), _at(spec, "roleOptions")
    roles["maxItems"] = options["maxProperties"] = limits.ROLES
    _at(options["additionalProperties"], "startsAfter")["maxItems"] = STARTS_AFTER
    _budget_rules(roles["items"])
    _require(roles, "self.all(r, r.name != '')", "a role has no name; give each role its own")
    _require(spec, _OPTIONS_ARE_FOR_ROLES, "a key names no role; use the names in roles", ".roleOptions")
    _require(spec, _STARTS_AFTER_ROLES, "a startsAfter names no role; use the names in roles", ".roleOptions")


def _budget_rules(owner: Json, *more: str) -> None:
    """The rule explains, and the pattern is exact. In CEL, a pattern or `== int` would cost too much."""
    usual = "updateStrategy.maxSurge", "updateStrategy.maxUnavailable", "disruptionTolerance.maxUnavailable"
    for path in (*usual, *more):
        field = _at(owner, path)
        field["pattern"] = "^[0-9]{1,9}%$"
        fix = "use a whole number such as 1 or a percentage such as 25%"
        _require(field, "type(self) in [int] ? self >= 0 : self.endsWith('%')", fix)


def _at(node: Json, path: str) -> Json:
    for name in path.split("."):
        node = node["properties"][name]
    return node


def _require(node: Json, holds: str, message: str, field: str = "") -> None:
    """Two rules, for new and for stored values: a loop over an optional `oldSelf` has no cost bound."""
    holds, error = " ".join(holds.split()), {"message": message} | ({"fieldPath": field} if field else {})
    held = re.sub(r"\bself\b", "oldSelf", holds)
    _on_create(node, holds, error)
    node["x-kubernetes-validations"].append({"rule": f"({holds}) || !({held})"} | error)


def _on_create(node: Json, holds: str, error: Json) -> None:
    rule = {"rule": f"oldSelf.hasValue() || ({holds})", "optionalOldSelf": True} | error
    node.setdefault("x-kubernetes-validations", []).append(rule)
