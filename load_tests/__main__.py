"""`python -m load_tests`, which is `stormray-load`."""

from load_tests.cli import main

main()
