from dynairl.cli.main import main

main()
