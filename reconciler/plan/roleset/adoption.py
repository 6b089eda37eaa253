"""Recognising children: restoring the labels that one has lost or predates, and adopting another's."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import View, index_in
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.plan.roleset.template_diff import differences, is_decisive, same_intent
from reconciler.render.canonical import digest, imageless_hash, role_hash
from reconciler.render.metadata import IDENTITY, RESERVED, VERSIONS, record_of, recorded_labels, template_hash
from reconciler.render.replicas import ROLE_VARIABLES
from reconciler.render.specs import ValidRole, ValidRoleSetSpec


def is_intact(child: View, slot: str) -> bool:
    """Whether it has a record and every label in it, so that nothing else here applies to it."""
    recorded = recorded_labels(child)
    return (
        child.labels.get(keys.SLOT) == slot
        and keys.TEMPLATE_HASH in recorded
        and recorded.items() <= child.labels.items()
    )


def lost_labels(child: View, slot: int) -> dict[str, str]:
    lost = {
        key: value
        for key, value in recorded_labels(child).items()
        if (key in IDENTITY and child.labels.get(key) != value)
        or (key in VERSIONS and key not in child.labels)
    }
    return lost if child.labels.get(keys.SLOT) == str(slot) else lost | {keys.SLOT: str(slot)}


def lost_member_labels(member: View, podset: View, slot: int) -> dict[str, str]:
    """A member without a record is known by its PodSet and by the index that ends its name."""
    if keys.LABEL_RECORD in member.annotations:
        return lost_labels(member, slot)
    implied = {key: podset.labels[key] for key in RESERVED if key in podset.labels}
    implied |= {keys.PODSET_NAME: podset.name, keys.MEMBER_INDEX: member.name.rpartition("-")[2]}
    if index_in(implied, keys.MEMBER_INDEX) is None:
        del implied[keys.MEMBER_INDEX]
    return {key: implied[key] for key in implied.keys() - member.labels.keys()} | lost_labels(member, slot)


def unlabelled(spec: ValidRoleSetSpec, snapshot: Snapshot) -> list[tuple[View, dict[str, str]]]:
    """The generation labels for up-to-date replicas and members that ran before the label was turned on.

    One that has a value keeps it.
    """
    return [
        (view, {keys.GENERATION: role.generation})
        for role in spec.roles.values()
        if role.generation
        for replica in snapshot.present_form(role)
        if template_hash(replica) == role.hash and not in_place.in_progress(replica)
        for view in (replica, *snapshot.members.get(replica.uid, ()))
        if keys.GENERATION not in view.labels and not view.terminating
    ]


def is_foreign(replica: View) -> bool:
    """Whether another controller made the replica, or has updated it since we last did."""
    if keys.LABEL_RECORD not in replica.annotations:
        return True
    recorded = recorded_labels(replica).get(keys.TEMPLATE_HASH)
    return replica.labels.get(keys.TEMPLATE_HASH, recorded) != recorded


def identity_of(replica: View, running: Json) -> dict[str, str]:
    """Its reserved labels. Those that are missing are read from the pod's variables."""
    found = {
        label: entry["value"]
        for container in running.get("spec", {}).get("containers", ())[:1]
        for entry in container.get("env", ())
        if (label := ROLE_VARIABLES.get(entry.get("name"))) in RESERVED and entry.get("value")
    }
    return found | {key: replica.labels[key] for key in RESERVED if key in replica.labels}


@dataclass(frozen=True)
class RunningTemplate:
    """Which template a replica runs, in our hashes."""

    hash: str
    imageless: str | None = None
    # The fields in which it differs from the template although it is kept as current.
    doubts: tuple[str, ...] = ()


def judge_pod(pod: Json, role: ValidRole, claimed: Json | None) -> RunningTemplate:
    """`claimed` is the role's template in the revision that the pod's label names, if that exists."""
    found = differences(role.spec.template, pod)
    decisive = any(map(is_decisive, found))
    doubts = tuple(sorted({difference.path for difference in found}))
    if claimed is None:
        return outdated(pod) if decisive else RunningTemplate(role.hash, role.imageless, doubts)
    if role_hash(claimed) == role.hash:
        return RunningTemplate(role.hash, role.imageless, doubts if decisive else ())
    # The label stays behind when a RoleSet is edited by hand, and during an update in place.
    if not decisive and len(found) < len(differences(claimed, pod)):
        return RunningTemplate(role.hash, role.imageless, doubts)
    return RunningTemplate(role_hash(claimed), imageless_hash(claimed))


def judge_podset(template: Json, size: int, role: ValidRole) -> RunningTemplate:
    """No webhook rewrites a PodSet's template, so any difference counts."""
    same = size == role.size and same_intent(role.spec.template, template)
    return RunningTemplate(role.hash) if same else outdated(template)


def their_hash(pod: View) -> str:
    """The other controller's hash of the template that a pod runs, or is being updated to."""
    return pod.annotations.get(keys.IN_PLACE_TARGET) or pod.labels.get(keys.TEMPLATE_HASH, "")


@dataclass(frozen=True)
class Sample:
    """One of a role's pods, which stands for all that have the same `their_hash`."""

    pod: Json
    # As for `judge_pod`.
    claimed: Json | None
    count: int


def superseded_hashes(samples: Mapping[str, Sample], role: ValidRole, updated: int | None) -> set[str]:
    """The other controller's hashes that are not the template's, because another fits that better.

    A webhook treats a role's pods alike, so it cannot explain why some differ more than their siblings.
    `updated` is how many that controller last reported as updated.
    """
    ranks = {
        name: (
            sample.claimed is None or role_hash(sample.claimed) != role.hash,
            len(differences(role.spec.template, sample.pod)),
            sample.count != updated,
        )
        for name, sample in samples.items()
        if judge_pod(sample.pod, role, sample.claimed).hash == role.hash
    }
    return {name for name, rank in ranks.items() if rank > min(ranks.values())}


def outdated(running: Json) -> RunningTemplate:
    """For a replica of an unknown template. Its hash is longer than any real one, so never current."""
    return RunningTemplate(digest(running.get("spec"), 8))


def takeover_patch(identity: dict[str, str], runs: RunningTemplate | None) -> Json:
    """The hash label stays as it is, so that AIBrix still knows the replica if it gets it back."""
    annotations: Json = {keys.LABEL_RECORD: record_of(identity)}
    if runs:
        own = identity.get(keys.TEMPLATE_HASH) == runs.hash
        annotations |= {keys.ADOPTED_HASH: None if own else runs.hash, keys.IMAGELESS_HASH: runs.imageless}
    return {"metadata": {"labels": identity, "annotations": annotations}}
