"""What differs between two templates of a StormService, in a few words."""

from collections.abc import Iterator

from reconciler.api.jsontypes import Json, without
from reconciler.render.canonical import canonical
from reconciler.render.specs import ParsedTemplate

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def changes(old: ParsedTemplate, new: ParsedTemplate) -> list[str]:
    """Canonical forms are compared, so defaults and spelling never show as a change."""
    before, after = ({role.get("name", ""): role for role in t.form["spec"]["roles"]} for t in (old, new))
    found = [f"{name} removed" for name in before if name not in after]
    for name, role in after.items():
        if name in before:
            found += [f"{name} {change}" for change in _in_role(before[name], role)]
        else:
            found.append(f"{name} added")
    if before.keys() == after.keys() and list(before) != list(after):
        found.append("order of roles")
    found += [key for key in _differing(old.form["spec"], new.form["spec"]) if key != "roles"]
    return found + _differing(old.form["metadata"], new.form["metadata"])


def _in_role(old: Json, new: Json) -> Iterator[str]:
    for key in _differing(old, new):
        if key == "replicas":
            yield f"replicas {old.get(key, 0)} -> {new.get(key, 0)}"
        elif key == "template":
            (old_images, old_rest), (new_images, new_rest) = _split(old[key]), _split(new[key])
            for name in _differing(old_images, new_images):
                if name in old_images and name in new_images:
                    yield f"image {old_images[name]} -> {new_images[name]}"
            if old_rest != new_rest:
                yield "restart" if _unstamped(old_rest) == _unstamped(new_rest) else "pod template"
        else:
            yield key


def _split(template: Json) -> tuple[Json, Json]:
    """A pod template's images by container, and the rest of it. The API server has not checked it."""
    try:
        spec = template["spec"]
        images = {each["name"]: each.get("image", "") for each in spec["containers"]}
        bare = [each | {"image": ""} for each in spec["containers"]]
    except (KeyError, TypeError):
        return {}, template
    return images, template | {"spec": spec | {"containers": bare}}


def _unstamped(template: Json) -> object:
    match template:
        case {"metadata": {"annotations": dict(annotations)} as metadata}:
            rest = metadata | {"annotations": without(annotations, RESTARTED_AT)}
            return canonical(template | {"metadata": rest})
    return canonical(template)


def _differing(old: Json, new: Json) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]
