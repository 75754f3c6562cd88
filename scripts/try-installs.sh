#!/usr/bin/env bash
# try-installs.sh wheel|git [WRAPPER...]: install the server, and the client alone, outside the checkout, and run the
# main job from each. WRAPPER is put in front of whatever starts Ray.
# CLIENT_PYTHON may name another Python for the client.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source=$1
shift
wrapper=()
if [ $# -gt 0 ]; then wrapper=("$(realpath "$(command -v "$1")")" "${@:2}"); fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if [ "$source" = wheel ]; then
    (cd "$root" && .venv/bin/python scripts/build_wheels.py "$work")
    server=(nodekeeper*.whl)
    client=(nodekeeper_client-*.whl)
else
    server=("git+file://$root")
    client=("git+file://$root#subdirectory=client")
fi
"$root/.venv/bin/python" -m venv server
"${CLIENT_PYTHON:-$root/.venv/bin/python}" -m venv client
server/bin/pip install --quiet --constraint "$root/requirements.lock" "${server[@]}"
client/bin/pip install --quiet "${client[@]}"

server/bin/python "$root/scripts/try_server.py"
"${wrapper[@]}" client/bin/python "$root/scripts/try_client.py" "$work/server/bin/nodekeeper"
"${wrapper[@]}" server/bin/nodekeeper demo --once
