#!/bin/bash
# Runs a test program as root, which it needs to seal itself in namespaces and to act as other users.
# On cgroup v2 it also gets a delegated subtree, with itself in a leaf, so that it can give berth cgroups.
set -euo pipefail

if [[ $EUID != 0 ]]; then
    kept=BERTH_TEST_REPORT,BERTH_NEW_RELEASE,BERTH_SCREENSHOTS,BERTH_CONSOLE_DIST,BERTH_FAULTS,BERTH_FAULT_SEED
    exec sudo --preserve-env="$kept,RUST_BACKTRACE,RUST_TEST_THREADS,SSL_CERT_FILE,http_proxy,https_proxy" "$0" "$@"
elif [[ ! -e /sys/fs/cgroup/cgroup.controllers ]]; then
    exec "$@"
elif [[ -d /run/systemd/system && -z ${BERTH_TEST_SCOPE:-} ]]; then
    BERTH_TEST_SCOPE=1 exec systemd-run --scope --quiet --collect --property=Delegate=yes --property=TasksMax=infinity -- "$0" "$@"
fi

# A cgroup can hand controllers down only while it has no process of its own.
own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
mkdir -p "$own/tests"
echo $$ >"$own/tests/cgroup.procs"
echo '+cpu +memory +pids' >"$own/cgroup.subtree_control"
# The test cluster uses the other controllers too, where the host has them.
sed -E 's/\S+/+&/g' "$own/cgroup.controllers" >"$own/cgroup.subtree_control"
exec "$@"
