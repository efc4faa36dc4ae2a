from psloc.cli.main import main

main()
