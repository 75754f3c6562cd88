"""`ray start`, held to loopback. It is run as a script, by whichever Python has the Ray to be used.

With RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 Ray stops finding its address by aiming a socket at a public one,
but its command line then refuses to join a cluster. So the setting is lifted for the command line alone.
"""

import sys

if __name__ == "__main__":
    from ray._private import ray_constants, services
    from ray.scripts import scripts

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda *_, **__: "127.0.0.1"
    sys.argv[:1] = ["ray", "start"]
    scripts.main()
