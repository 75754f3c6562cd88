# The first process of a machine of hosts.py. It runs in the machine's own namespaces.
set -eu
folder=$1 network=$2 bridge=$3 name=$4 address=$5 sshd=$6 metadata_port=$7
shift 7

hostname "$name"
ip link set lo up
ip link add eth0 type veth peer name "${name:0:15}" netns "$network"
nsenter --net="$network" ip link set "${name:0:15}" master "$bridge" up
ip address add "$address" dev eth0
ip link set eth0 up

mount -t tmpfs run /run
mount -t tmpfs logs /var/log
mount -t tmpfs shm /dev/shm
mkdir /run/sshd /run/machine
cp "$folder/sshd_config" "$folder/authorized_keys" /run
ssh-keygen -q -t ed25519 -N '' -f /run/host_key
for file in passwd shadow hosts; do mount --bind "$folder/$file" "/etc/$file"; done

# The tests' Python may be in a folder that is about to be covered.
mount --bind "$folder" /run/machine
for kept in "$@"; do
    case $kept in /home/* | /tmp/*)
        mkdir -p "/run/machine$kept"
        mount --bind "$kept" "/run/machine$kept"
        ;;
    esac
done
mount --rbind /run/machine/home /home
mount --rbind /run/machine/tmp /tmp
cd /
[ ! -e /run/machine/prepare.bash ] || . /run/machine/prepare.bash

home=/home/ubuntu
$home/python/bin/python $home/metadata.py "$metadata_port" $home/metadata.json &
# Not exec: orphans are reaped by this shell.
"$sshd" -D -e -f /run/sshd_config &
wait
