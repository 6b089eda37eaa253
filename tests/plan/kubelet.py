"""What a node and the API server do to a pod's view."""

from msgspec.structs import replace

from reconciler.api.jsontypes import Json
from reconciler.api.views import ContainerView, PodView

BROKEN = "engine:broken"
# Another tag of the same content as engine:v1.
RETAGGED = "engine:stable"
MIRROR = "mirror.example.com/"


def image_id(image: str) -> str:
    image = image.removeprefix(MIRROR)
    return f"id-of-{'engine:v1' if image == RETAGGED else image}"


def mirrored(pod: PodView) -> PodView:
    """As an admission webhook leaves it that moves every image to a mirror."""
    moved = (replace(each, image=MIRROR + each.image.removeprefix(MIRROR)) for each in pod.containers)
    return replace(pod, containers=tuple(moved))


def patched(pod: PodView, patch: Json) -> PodView:
    def merged(field: str) -> dict[str, str]:
        values = getattr(pod, field) | patch["metadata"].get(field, {})
        return {key: value for key, value in values.items() if value is not None}

    images = {entry["name"]: entry["image"] for entry in patch.get("spec", {}).get("containers", ())}
    containers = tuple(replace(each, image=images.get(each.name, each.image)) for each in pod.containers)
    return replace(pod, labels=merged("labels"), annotations=merged("annotations"), containers=containers)


class Kubelet:
    def __init__(self) -> None:
        self.running: dict[tuple[str, str], str] = {}

    def sync(self, pod: PodView, ready: bool = True, crash: bool = False) -> PodView:
        """Starts each container whose image is not the one that runs, and reports."""

        def run(container: ContainerView) -> ContainerView:
            before = self.running.get((pod.uid, container.name))
            self.running[pod.uid, container.name] = container.image
            restarted = before is not None and (crash or before != container.image)
            healthy = ready and not crash and not container.image.endswith(BROKEN)
            restarts = container.restarts + restarted
            return replace(container, image_id=image_id(container.image), ready=healthy, restarts=restarts)

        containers = tuple(map(run, pod.containers))
        serving = all(each.ready for each in containers) and pod.gate in (None, "True")
        state = {"ready": serving, "lost_readiness": pod.has_been_ready and not serving}
        return replace(pod, phase="Running", containers=containers, unschedulable=False, **state)
