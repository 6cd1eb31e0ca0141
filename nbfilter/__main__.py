from nbfilter.cli.main import main

main()
