"""`nodekeeper-watch`: on a worker, reads the cloud's own notices and drains the node. It never calls the service."""
