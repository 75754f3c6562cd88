from nodekeeper.lookout.main import main

main()
