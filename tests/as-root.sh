#!/bin/bash
# Runs a test program as root, which it needs to seal itself in namespaces and to act as other users.
# On cgroup v2 it also gets a delegated subtree, with itself in a leaf, so that it can give berth cgroups.
set -euo pipefail

if [[ $EUID != 0 ]]; then
    exec sudo --preserve-env=BERTH_UPDATE_DOCS,BERTH_NEW_RELEASE,RUST_BACKTRACE,RUST_TEST_THREADS,BERTH_SCREENSHOTS,http_proxy,https_proxy "$0" "$@"
elif [[ ! -e /sys/fs/cgroup/cgroup.controllers ]]; then
    exec "$@"
elif [[ -d /run/systemd/system && -z ${BERTH_TEST_SCOPE:-} ]]; then
    BERTH_TEST_SCOPE=1 exec systemd-run --scope --quiet --collect --property=Delegate=yes -- "$0" "$@"
fi

own=/sys/fs/cgroup$(cut -d: -f3- /proc/self/cgroup)
mkdir -p "$own/tests"
echo $$ >"$own/tests/cgroup.procs"
echo '+cpu +memory +pids' >"$own/cgroup.subtree_control"
exec "$@"
