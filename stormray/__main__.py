from stormray.cli import main

main()
