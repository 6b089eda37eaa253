"""Names of children: AIBrix's where they fit, otherwise shortened to stay valid and distinct."""

import re
from collections.abc import Container
from random import Random

from reconciler.api.selectors import is_dns_label
from reconciler.render.canonical import ALPHABET, digest
from reconciler.render.slots import SLOTS, slot_of

LIMIT = 63
SUFFIX = 5


def fit(stem: str, tail: str, limit: int = LIMIT) -> str:
    """`stem-tail` as a DNS label. A stem that has to change gains a hash of what it was."""
    name = f"{stem}-{tail}"
    if len(name) <= limit and is_dns_label(name):
        return name
    ending = f"{digest(stem)}-{tail}"
    start = re.sub(r"[^a-z0-9]+", "-", stem.lower())[: limit - len(ending) - 1].strip("-")
    return f"{start}-{ending}" if start else ending


def random_name(stem: str, random: Random) -> str:
    return fit(stem, "".join(random.choices(ALPHABET, k=SUFFIX)))


def roleset_name(namespace: str, service: str, index: int, random: Random) -> str:
    """A random name whose slot is `index` past the service's, so its RoleSets fall on shards in turn."""
    slot = (slot_of(namespace, service) + index) % SLOTS
    prefix = random_name(f"{service}-roleset", random)[:-SUFFIX]
    while True:
        # One in 64 has the slot, so one draw serves for every last letter.
        stem = prefix + "".join(random.choices(ALPHABET, k=SUFFIX - 1))
        for letter in ALPHABET:
            if slot_of.__wrapped__(namespace, stem + letter) == slot:
                return stem + letter


def replica_name(
    roleset: str, role: str, template_hash: str, index: int, size: int = 1, kept: Container[str] = ()
) -> str:
    """A stateful pod's or a PodSet's name.

    A PodSet's leaves space for its members' suffixes, because they find each other by those names.
    `kept` holds the names of running replicas: one that was updated in place still has the name
    that its first template gave it.
    """
    limit = LIMIT - (len(f"-{size - 1}") if size > 1 else 0)
    while (name := fit(f"{roleset}-{role}", f"{template_hash}-{index}", limit)) in kept:
        template_hash = digest(template_hash)
    return name


def member_name(podset: str, index: int) -> str:
    return fit(podset, str(index))


def revision_name(service: str, revision_hash: str) -> str:
    """It is also a label value, hence the limit."""
    name = f"{service}-{revision_hash}"
    return name if len(name) <= LIMIT else fit(service, revision_hash)


def role_key(key: str, role: str) -> str:
    """The annotation `key` for one role."""
    available = LIMIT - len(key.rpartition("/")[2]) - 1
    return f"{key}.{role}" if len(role) <= available else f"{key}.{role[: available - 7]}-{digest(role)}"
