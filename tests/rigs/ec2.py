"""EC2 for Ray's own AWS provider: moto answers the API, and each instance that it makes becomes a machine."""

import io
import json
import logging
import os
import threading
import time
from collections import Counter
from urllib.parse import parse_qsl, urlencode

from werkzeug.serving import make_server

from tests.rigs.hosts import Host

# The range is that of moto's default VPC.
GATEWAY, PREFIX = "172.31.255.254", 16
REGION = "us-west-2"
_ACCOUNT = "123456789012"
_ERROR = "<Response><Errors><Error><Code>{}</Code><Message>{}</Message></Error></Errors></Response>"


def spot_price_history(prices):
    """EC2's reply, for prices by instance type and zone."""
    items = "".join(
        f"<item><instanceType>{size}</instanceType><availabilityZone>{zone}</availabilityZone>"
        f"<spotPrice>{price}</spotPrice><timestamp>2026-01-01T00:00:00.000Z</timestamp></item>"
        for (size, zone), price in prices.items()
    )
    return f"<Response><spotPriceHistorySet>{items}</spotPriceHistorySet></Response>".encode()


class Ec2:
    def __init__(self, folder, network, host_environment, ray_folder=None, make_host=Host):
        os.environ["MOTO_IAM_LOAD_MANAGED_POLICIES"] = "true"
        from moto.ec2.models import ec2_backends
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._folder, self._network, self._ray_folder = folder, network, ray_folder
        self._make_host = make_host
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._backend = ec2_backends[_ACCOUNT][REGION]
        self._backend.reset()
        self._lock = threading.RLock()
        self.hosts = {}
        # By machine, the times from which and until which it is billed.
        self.launched_at, self.terminated_at = {}, {}
        # By instance type: the error of each launch; how many machines are left; how many launches were tried.
        self.refusals, self.stock, self.tries = {}, {}, Counter()
        # By instance type, the spot price in every zone. moto's own is always 0.00001.
        self.spot_prices = {}
        # One thread serves, and outlives the machines that it starts.
        self._server = make_server(GATEWAY, 0, self._answer)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{GATEWAY}:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._host_environment = {**host_environment, **self.environment}
        self._create_head_profile()

    def _create_head_profile(self):
        """`ray up` sleeps for 30 s if it has to make these itself."""
        from moto.iam.models import iam_backends

        iam = iam_backends[_ACCOUNT]["global"]
        if "ray-autoscaler-v1" not in iam.instance_profiles:
            role = iam.create_role("ray-autoscaler-v1", json.dumps({"Statement": []}), "/", None, "", [], None)
            iam.create_instance_profile(role.name, "/", [role.name])

    def machines(self, kind=None):
        """The running machines' ids, oldest first. `kind` is head or worker."""
        with self._lock:
            tags = {
                key: {tag["key"]: tag["value"] for tag in self._backend.get_instance(key).get_tags()}
                for key in self.hosts
            }
        return [key for key in tags if kind in (None, tags[key].get("ray-node-type"))]

    def launched(self):
        """How many machines there have ever been."""
        with self._lock:
            return len(self._backend.all_instances())

    def kill(self, machine):
        with self._lock:
            self._backend.terminate_instances([machine])
            self._follow_instances()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for host in self.hosts.values():
            host.pull_the_plug()

    def _answer(self, request, start_response):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        if form.get("Action") == "DescribeSpotPriceHistory":
            start_response("200 OK", [("Content-Type", "text/xml")])
            return [
                spot_price_history(
                    {(size, REGION + z): price for size, price in self.spot_prices.items() for z in "abcd"}
                )
            ]
        if form.get("Action") == "RunInstances":
            size = form["InstanceType"]
            self.tries[size] += 1
            count = min(int(form["MaxCount"]), self.stock.get(size, 1_000))
            if error := self.refusals.get(size) or (not count and ("InsufficientInstanceCapacity", "None is left.")):
                status = "500 Internal Server Error" if error[0].startswith("Insufficient") else "400 Bad Request"
                start_response(status, [("Content-Type", "text/xml")])
                return [_ERROR.format(*error).encode()]
            if size in self.stock:
                self.stock[size] -= count
            for subnet in self._backend.describe_subnets():
                # Or a new head would get the old one's address.
                subnet._unused_ips.clear()
            # moto makes MinCount machines, where EC2 makes as many as it can.
            body = urlencode({**form, "MinCount": count, "MaxCount": count}).encode()
        with self._lock:
            reply = self._moto(
                {**request, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}, start_response
            )
            self._follow_instances()
        return reply

    def _follow_instances(self):
        for instance in self._backend.all_instances():
            if instance.state != "running":
                if host := self.hosts.pop(instance.id, None):
                    self.terminated_at[instance.id] = time.time()
                    host.pull_the_plug()
            elif instance.id not in self.hosts:
                self.launched_at[instance.id] = time.time()
                key = self._backend.describe_key_pairs([instance.key_name], None)[0].material_public.decode()
                address = f"{instance.private_ip}/{PREFIX}"
                folder = self._folder / instance.id
                self.hosts[instance.id] = self._make_host(
                    folder, self._network, instance.id, address, key, self._host_environment, self._ray_folder
                )
