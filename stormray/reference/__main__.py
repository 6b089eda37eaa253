"""`python -m stormray.reference DIRECTORY PROGRAM=module:app...` writes the generated pages."""

import sys
from pathlib import Path

from stormray.reference import pages

if len(sys.argv) < 3 or not all("=" in each for each in sys.argv[2:]):
    sys.exit("usage: python -m stormray.reference DIRECTORY PROGRAM=module:app...")
for name, text in pages(dict(each.split("=", 1) for each in sys.argv[2:])).items():
    (Path(sys.argv[1]) / name).write_text(text, encoding="utf-8")
