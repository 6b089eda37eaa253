"""Fetches the control plane's programs ahead of time, and prints their folder."""

import asyncio
import sys

from stormray.sandbox.binaries import ensure_binaries
from stormray.sandbox.errors import SandboxError

try:
    print(asyncio.run(ensure_binaries()).apiserver.parent)
except SandboxError as error:
    sys.exit(f"error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
