"""What `stormray status` reads of a pod beyond the controller's view: its drain, and why it is not ready."""

from typing import NamedTuple

import msgspec

from reconciler.api import keys
from reconciler.api.pods.spec import Wire

# Every container passes through these.
_ORDINARY = ("", "ContainerCreating", "PodInitializing")


class PodNote(NamedTuple):
    """One pod's."""

    draining: bool = False
    # Such as "container main: CrashLoopBackOff, after exit code 137 (OOMKilled)".
    trouble: str = ""


class _Detail(Wire):
    reason: str = ""
    exit_code: int = 0


class _State(Wire):
    waiting: _Detail | None = None
    terminated: _Detail | None = None


class _Container(Wire):
    name: str
    ready: bool = False
    state: _State | None = None
    last_state: _State | None = None


class _Status(Wire):
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Metadata(Wire):
    annotations: dict[str, str] | None = None
    deletion_timestamp: str | None = None


class _Pod(Wire):
    metadata: _Metadata
    status: _Status = msgspec.field(default_factory=_Status)


_pods = msgspec.json.Decoder(_Pod)


def note_of(raw: bytes | msgspec.Raw) -> PodNote:
    pod = _pods.decode(raw)
    if pod.metadata.deletion_timestamp:
        return PodNote()
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    troubles = (f"container {each.name}: {said}" for each in containers if (said := _trouble(each)))
    return PodNote((pod.metadata.annotations or {}).get(keys.DRAINING) == "true", next(troubles, ""))


def _trouble(container: _Container) -> str:
    if container.ready or (state := container.state) is None:
        return ""
    if state.terminated:
        return _exit(state.terminated) if state.terminated.exit_code else ""
    last = container.last_state.terminated if container.last_state else None
    if state.waiting and state.waiting.reason not in _ORDINARY:
        return state.waiting.reason + (f", after {_exit(last)}" if last else "")
    # A crash loop runs between its waits.
    return f"restarted after {_exit(last)}" if last and last.exit_code else ""


def _exit(end: _Detail) -> str:
    return f"exit code {end.exit_code}" + (f" ({end.reason})" if end.reason not in ("", "Error") else "")
