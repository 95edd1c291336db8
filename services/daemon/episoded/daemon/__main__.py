from episoded.daemon.cli import main

main()
