"""Label syntax and label selectors."""

import re
from collections.abc import Mapping

from reconciler.api.jsontypes import Json

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY_PATTERN = rf"^({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}$"


def is_label_key(text: str) -> bool:
    return len(text.rpartition("/")[0]) <= 253 and re.fullmatch(LABEL_KEY_PATTERN, text) is not None


def is_label_value(text: str) -> bool:
    return text == "" or re.fullmatch(_NAME, text) is not None


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_DNS_LABEL, text) is not None


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """Kubernetes' LabelSelector: an absent one matches nothing, an empty one everything."""
    if selector is None:
        return False
    return all(
        labels.get(key) == value for key, value in (selector.get("matchLabels") or {}).items()
    ) and all(meets(requirement, labels) for requirement in selector.get("matchExpressions") or ())


def meets(requirement: Json, labels: Mapping[str, str]) -> bool:
    """One `matchExpressions` entry of a label selector or a node selector."""
    value = labels.get(requirement.get("key", ""))
    values = requirement.get("values") or ()
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                have, (bound,) = int(value or ""), map(int, values)
            except ValueError:
                return False
            return have > bound if operator == "Gt" else have < bound
    return False
