"""Pure: the status of one simulated container, from its last status."""

import hashlib
from dataclasses import dataclass

from reconciler.api.jsontypes import Json
from stormray.sandbox.kubelet.controls import Behaviour


@dataclass(frozen=True)
class SimContainer:
    """One container of a simulated pod. Each method returns the status that it would have next."""

    pod_uid: str
    spec: Json
    # Its last reported status; empty before the first report.
    last: Json

    @property
    def has_run(self) -> bool:
        return "containerID" in self.last

    def waiting(self, reason: str) -> Json:
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "restartCount": 0,
            "started": False,
            "ready": False,
            "state": {"waiting": {"reason": reason}},
        }

    def running(self, behaviour: Behaviour, now: str, *, warm: bool, restarts: bool) -> Json:
        """The next status of a container that should be up. `restarts` is false under restartPolicy Never."""
        same_image = self.has_run and self.last["containerID"] == self._id(self.last["restartCount"])
        if self.spec["image"] in behaviour.crashing:
            if same_image and "running" not in self.last["state"]:
                return self.last
            if not restarts:
                return exited(self.last if same_image else self.started(behaviour, now), 1, "Error", now)
            crashed = SimContainer(self.pod_uid, self.spec, self.started(behaviour, now))
            return _backing_off(crashed.last if self.has_run else crashed.started(behaviour, now), now)
        if same_image and "running" in self.last["state"]:
            return self.last | {"ready": warm and not behaviour.unready}
        # A restart is always seen unready once. A first start saves that write.
        return self.started(behaviour, now) | {"ready": not self.has_run and not behaviour.unready}

    def completed(self, behaviour: Behaviour, now: str, *, restarts: bool) -> Json:
        """The next status of an init container, which runs once."""
        if self.last.get("ready"):
            return self.last
        if self.spec["image"] in behaviour.crashing:
            return self.running(behaviour, now, warm=False, restarts=restarts)
        return exited(self.started(behaviour, now), 0, "Completed", now) | {"ready": True}

    def started(self, behaviour: Behaviour, now: str) -> Json:
        """Just started, or restarted, from the image that its spec names now."""
        count = self.last["restartCount"] + 1 if self.has_run else 0
        # Like a real runtime, report any one of an image's tags.
        wanted: str = self.spec["image"]
        image = behaviour.aliases.get(wanted, wanted)
        last_state = self.last.get("lastState", {})
        if "running" in self.last.get("state", {}):
            last_state = exited(self.last, 137, "Error", now)["state"]
        return {
            "name": self.spec["name"],
            "image": image,
            "imageID": image_id(image),
            "containerID": self._id(count),
            "restartCount": count,
            "started": True,
            "ready": False,
            "state": {"running": {"startedAt": now}},
            "lastState": last_state,
        }

    def _id(self, restart_count: int) -> str:
        """Covers the spec's image, so that the status alone shows when that image has been patched."""
        return "sandbox://" + _digest(
            f"{self.pod_uid} {self.spec['name']} {self.spec['image']} {restart_count}"
        )


def exited(status: Json, code: int, reason: str, now: str) -> Json:
    started_at = status["state"].get("running", {}).get("startedAt", now)
    end = {"exitCode": code, "reason": reason, "startedAt": started_at, "finishedAt": now}
    return status | {"started": False, "ready": False, "state": {"terminated": end}}


def image_id(image: str) -> str:
    name, _, digest = image.partition("@")
    registry, slash, tagged = name.rpartition("/")
    return f"{registry}{slash}{tagged.partition(':')[0]}@{digest or 'sha256:' + _digest(image)}"


def _backing_off(status: Json, now: str) -> Json:
    ended = exited(status, 1, "Error", now)
    waiting = {
        "reason": "CrashLoopBackOff",
        "message": f"back-off restarting failed container={status['name']}",
    }
    return ended | {"state": {"waiting": waiting}, "lastState": ended["state"]}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
