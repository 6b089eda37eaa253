"""The source of the Grafana dashboards in this folder. `python -m dashboards` writes their JSON.

`fleet`, `placement` and `internals` are a dashboard each, built from the panels and queries in `grafana`.
"""

import json
from pathlib import Path

from dashboards import fleet, internals, placement

FOLDER = Path(__file__).parent


def rendered() -> dict[Path, str]:
    return {
        FOLDER / f"{page['uid']}.json": json.dumps(page, indent=2) + "\n"
        for page in (fleet.PAGE, placement.PAGE, internals.PAGE)
    }
