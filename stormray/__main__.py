"""`python -m stormray`."""

from stormray.cli import main

main()
