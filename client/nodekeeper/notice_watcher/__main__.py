from nodekeeper.notice_watcher.main import main

main()
