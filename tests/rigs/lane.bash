# Runs one worker of `make test-real` with a network and processes of its own. Ray has fixed ports, and the agent and
# some tests look through all of a machine's processes, so two clusters could not otherwise run at once.
exec unshare --net --pid --ipc --fork --mount-proc --kill-child bash -c 'ip link set lo up && "$@"; exit $?' lane "$@"
