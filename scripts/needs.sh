#!/bin/bash
# Sourced by scripts/test: everything that a test can need, and how to check or install it.
#
# A test in tests/e2e declares a need with `require("NEED")` or `fixture("NEED/...")`, and a unit test with
# `#[ignore = "needs NEED: run scripts/test"]`. To add a need, add one `provide` line here.

# shellcheck source=scripts/fixtures.sh
source scripts/fixtures.sh

CONDA_PACKAGES=(gh=2.102.0 gitea=1.25.5 grpcurl=1.9.3 python=3.13 seaweedfs=4.18)
MOTO_VERSION=5.2.7
SCHEMATHESIS_VERSION=4.32.5

# Runs COMMAND. If it fails, each need is recorded as missing, with the last line of output as the reason:
# "NEED..." COMMAND...
provide() {
    local need output=${BERTH_TEST_REPORT:?}/output status reason
    # In a condition, bash would ignore failures inside COMMAND.
    set +e
    (set -e && "${@:2}") 2>&1 | tee "$output" >&2
    status=${PIPESTATUS[0]}
    set -e
    ((status)) || return 0
    reason=$(sed /^$/d "$output" | tail -n 1)
    for need in $1; do
        echo "${reason:-$2 exited with status $status}" >"$BERTH_TEST_REPORT/missing/$need"
    done
}

is_missing() {
    [[ -e ${BERTH_TEST_REPORT:?}/missing/$1 ]]
}

# Fails with REASON unless COMMAND succeeds: REASON COMMAND...
check() {
    local output
    output=$("${@:2}" 2>&1) || { echo "$1${output:+ (${output##*$'\n'})}" && return 1; }
}

check_root() {
    check "you are not root, and sudo does not work" as_root true
}

check_namespaces() {
    check "root cannot make user, mount, pid and network namespaces here, as in most containers" \
        as_root unshare --mount --pid --net --fork --mount-proc unshare --user true
}

# Checks that tests can make cgroups below their own. On cgroup v1, for these controllers: CONTROLLER...
check_cgroups() {
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        check "cgroup v2 cannot delegate cpu, memory and pids to the tests. That takes systemd, or the root cgroup" \
            tests/as-root.sh true
        return
    fi
    local controller own
    for controller in "$@"; do
        own=$(sed -En "s/^[0-9]+:([^:]*,)?$controller(,[^:]*)?://p" /proc/self/cgroup)
        check "the cgroup controller $controller is absent or read-only" \
            as_root test -w "/sys/fs/cgroup/$controller$own/cgroup.procs"
    done
}

check_cluster_host() {
    check_cgroups cpu cpuacct cpuset devices freezer memory pids blkio
    check "the kernel module br_netfilter is not loaded. Run: sudo modprobe br_netfilter" \
        test -e /proc/sys/net/bridge/bridge-nf-call-iptables
}

# With an empty cache, because npm answers from its cache when it is offline.
check_registries() {
    check "no package registry can be reached" \
        npm view --loglevel silent --cache "${BERTH_TEST_REPORT:?}/npm" --fetch-retry-mintimeout 1000 --fetch-retry-maxtimeout 2000 is-number version
}

provide_for_unit_tests() {
    provide postgresql install_missing postgresql
    provide "github.json github.graphql webhooks.json" prepare_github_schemas
}

# Prints the first missing need without which no test in tests/e2e can run. It fails if there is none.
missing_for_every_e2e_test() {
    local need
    for need in root namespaces cgroups packages; do
        if is_missing "$need"; then echo "$need" && return; fi
    done
    return 1
}

provide_for_e2e_tests() {
    provide root check_root
    if is_missing root; then return; fi
    provide namespaces check_namespaces
    provide cgroups check_cgroups cpu memory pids
    provide packages prepare_fixtures e2fsprogs=mkfs.ext4 socat=socat openssl=openssl curl=curl nftables=nft jq=jq \
        openssh-client=ssh-keygen rsync=rsync python3-cryptography python3-jwt python3-botocore python3-pip tinyproxy-bin
    if missing_for_every_e2e_test >/dev/null; then return; fi

    provide loop-devices check "the host has no free loop device" as_root env PATH="$PATH:/usr/sbin" losetup --find
    provide tun check "the host has no /dev/net/tun" test -c /dev/net/tun
    provide cluster-host check_cluster_host
    provide registries check_registries
    provide kernel prepare_microvm_fixtures
    provide "cluster runner.tar" prepare_cluster_fixtures
    provide console prepare_console
    provide notices.txt prepare_notices
    provide jose prepare_jose
    provide mcp prepare_mcp_sdk
    provide devcontainer prepare_devcontainer_cli
    provide conda take_from_conda "$FIXTURES/conda" "${CONDA_PACKAGES[@]}"
    provide agents prepare_agents
    provide glab take_from_conda "$FIXTURES/glab" glab=1.91.0
    provide moto take_from_pypi moto "$MOTO_VERSION" "moto[ec2]==$MOTO_VERSION" flask flask-cors
    provide schemathesis take_from_pypi schemathesis "$SCHEMATHESIS_VERSION" "schemathesis==$SCHEMATHESIS_VERSION"
    provide tools.tar.zst prepare_tools_image
    provide docker.tar prepare_docker_image
    provide docker-registry take_from_debian docker-registry docker-registry "$FIXTURES"
    provide promtool take_from_debian prometheus promtool "$FIXTURES"
    provide nginx take_from_debian nginx nginx "$FIXTURES"
}
