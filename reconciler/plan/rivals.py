"""Telling a rival controller's writes from everyone else's, by what they change."""

from collections.abc import Iterator

from reconciler.api import keys
from reconciler.api.views import ForeignWrite, View

# The kinds that only a controller gives one of our owners.
_CHILDREN = ("RoleSet", "PodSet", "Pod", "ControllerRevision")


def is_aibrix(manager: str) -> bool:
    """The API server names a manager after its program, and AIBrix's image calls that `manager`."""
    return manager == "manager" or "aibrix" in manager.lower()


def controller_writes(kind: str, old: View | None, new: View, since: str) -> Iterator[ForeignWrite]:
    """The writes after `since`, between two versions of an object, that do a controller's job.

    That is to write a status, to create a child, or to rewrite a RoleSet. AIBrix's autoscaler shares its
    controller's name, but only edits a StormService's spec. Others may edit a RoleSet by hand.
    """
    for write in new.foreign_writes:
        if write.time <= since or (old and write in old.foreign_writes):
            continue
        if write.part == "status":
            found = kind in keys.FINALIZERS
        elif not new.owner_kind or kind not in _CHILDREN:
            found = False
        elif old is None:
            found = write.part == "owner" and new.created > since
        else:
            found = kind == "RoleSet" and new.generation > old.generation and is_aibrix(write.manager)
        if found:
            yield write
