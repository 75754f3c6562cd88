from nodekeeper.cli.main import main

main()
