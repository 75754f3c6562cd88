"""`--detach` runs this file by name, so that `ray stop` ends the autoscaler as it ends Ray's own monitor."""

from nodekeeper.adapter.main import main

if __name__ == "__main__":
    main(detached=True)
