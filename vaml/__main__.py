from vaml.cli.main import main

main()
