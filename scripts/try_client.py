"""Drive an installed server, named by the argument, from an environment that has only the client."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import httpx

from nodekeeper import Client

URL = "http://127.0.0.1:8611"
CONFIG = "clusters: {prod: {runner: local, install: {commands: ['echo installed $RAY_CLOUD_INSTANCE_ID']}}}"


def nodekeeper(*words: str) -> str:
    done = subprocess.run([Path(sys.executable).with_name("nodekeeper"), *words], capture_output=True, text=True)
    return done.stdout + done.stderr


def try_the_command() -> None:
    for words, said in (
        (["status"], "prod"),
        (["instances"], "vm-a"),
        (["logs", "a"], "installed vm-a"),
        (["events"], "operation.succeeded"),
        (["costs"], "UTC"),
        (["doctor"], "can write to its database"),
        (["serve"], "comes with the server"),
    ):
        assert said in (output := nodekeeper(*words, "--url", URL)), output


def try_the_served_wheel() -> None:
    source = ["--no-index", "--find-links", f"{URL}/client/", "--force-reinstall", "--no-deps"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *source, "nodekeeper-client"], check=True)
    assert "+g" in nodekeeper("--version") and "vm-a" in nodekeeper("instances", "--url", URL)


def main(server_command: str) -> None:
    assert not any(map(find_spec, ("ray", "fastapi", "sqlalchemy", "pydantic", "api", "service", "schemas")))
    subprocess.run([Path(sys.executable).with_name("nodekeeper-autoscaler"), "--help"], check=True, capture_output=True)
    Path("nodekeeper.yaml").write_text(CONFIG)
    flags = ["--port", "8611", "--config", "nodekeeper.yaml", "--log-level", "error"]
    server = subprocess.Popen([server_command, "serve", *flags])
    try:
        with Client(URL, retries=12) as client, client.reserve([{"GPU": 1}]):
            node = {"instance_id": "a", "cloud_instance_id": "vm-a", "instance_type": "gpu", "node_kind": "WORKER"}
            steps = [{**node, "upsert": True, "new_instance_status": name} for name in ("ALLOCATED", "RAY_INSTALLING")]
            (install,) = client.send_updates(steps)["operations"]
            next(
                event
                for event in client.stream_events()
                if event["type"] in ("operation.succeeded", "operation.failed")
            )
            assert client.get_operation(install)["attempts"][0]["output"] == "installed vm-a\n"
            assert client.get_demand()["requested"] == {"GPU": 1}
            for page in ("/", "/docs", "/assets/docs.js", "/assets/swagger-ui.css"):
                httpx.get(URL + page, trust_env=False).raise_for_status()
        try_the_command()
        try_the_served_wheel()
    finally:
        server.terminate()
        server.wait()
    print("The client, installed alone, drove the installed server.")


if __name__ == "__main__":
    main(sys.argv[1])
