"""Lists of slim views, since a fleet's pods are too many to hold whole."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from reconciler.api.selectors import is_label_value
from reconciler.kube.client import Client
from reconciler.kube.resources import Resource

V = TypeVar("V")


async def views(
    client: Client,
    resource: Resource,
    decode: Callable[[msgspec.Raw], V],
    namespace: str | None = None,
    selector: str = "",
    slim: bool = False,
) -> list[V]:
    pages = client.raw.pages(resource, namespace, selector, slim=slim)
    return [decode(item) async for page in pages for item in page.items or ()]


def labelled(key: str, value: str) -> str:
    """A selector that narrows a list. Callers go on to check owners, so a wider one is only slower."""
    return f"{key}={value}" if is_label_value(value) else key
