from mootcourt.cli.main import main

main()
