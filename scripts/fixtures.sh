#!/bin/bash
# Sourced by the test and benchmark scripts: what they run against, kept in the target folder.

# shellcheck source=scripts/packages.sh
source scripts/packages.sh

CLAUDE_CODE_VERSION=2.1.358
GITHUB_OPENAPI_VERSION=24.0.0
GITHUB_GRAPHQL_VERSION=16.0.0
GITHUB_WEBHOOKS_VERSION=7.6.1
CONDA_PACKAGES=(gh=2.102.0 gitea=1.25.5 grpcurl=1.9.3 python=3.13 seaweedfs=4.18)
CLUSTER_PACKAGES=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd runc)
MOTO_VERSION=5.2.7
SCHEMATHESIS_VERSION=4.32.5
JOSE_VERSION=6.3.1
BUN=bun@1.5.0
UV=uv==0.13.15

prepare_fixtures() {
    install_for_berth git=git iproute2=ip npm=npm zstd=zstd "$@"
    local fixtures packages=curl,git-lfs,libcap2-bin,netcat-openbsd,openssl,procps,sudo
    fixtures=$(target_dir)/fixtures
    mkdir -p "$fixtures"
    ln -sf "$(node -p process.execPath)" "$fixtures/node"

    if [[ $(cat "$fixtures/rootfs.packages" 2>/dev/null) != "$packages" ]]; then
        echo "Making the tests' root filesystem" >&2
        as_root bash images/bootstrap.sh --quiet --include="$packages" | zstd -q -1 -f -o "$fixtures/rootfs.tar.zst"
        echo "$packages" >"$fixtures/rootfs.packages"
    fi

    if [[ $(cat "$fixtures/claude.version" 2>/dev/null) != "$CLAUDE_CODE_VERSION" ]]; then
        echo "Installing Claude Code $CLAUDE_CODE_VERSION in $fixtures" >&2
        npm install --silent --ignore-scripts --no-audit --prefix "$fixtures/npm" "@anthropic-ai/claude-code@$CLAUDE_CODE_VERSION"
        ln -sf "$fixtures/npm/node_modules/@anthropic-ai/claude-code-linux-$(node -p process.arch)/claude" "$fixtures/claude"
        echo "$CLAUDE_CODE_VERSION" >"$fixtures/claude.version"
    fi
}

# Saves one file of an npm package: PACKAGE@VERSION FILE TARGET
take_from_npm() {
    [[ $(cat "$3.version" 2>/dev/null) != "$1" ]] || return 0
    echo "Fetching $1" >&2
    local archive
    archive=${3%/*}/$(npm pack --silent --pack-destination "${3%/*}" "$1")
    tar -xzOf "$archive" "package/$2" >"$3"
    rm "$archive"
    echo "$1" >"$3.version"
}

# Saves one program of a Debian package: PACKAGE PROGRAM FOLDER. Installing it would start a service on every interface.
take_from_debian() (
    [[ ! -x $3/$2 ]] || exit 0
    echo "Unpacking Debian's $2 in $3" >&2
    cd "$3" || exit
    apt-cache show "$1" 2>/dev/null | grep -c ^Filename >/dev/null || as_root apt-get update -qq
    apt-get download -qq "$1" 2>/dev/null
    dpkg-deb --extract "$1"_*.deb unpacked
    mv "unpacked/usr/bin/$2" .
    rm -r "$1"_*.deb unpacked
)

# Installs programs from conda-forge: FOLDER PACKAGE...
take_from_conda() {
    [[ $(cat "$1.packages" 2>/dev/null) != "${*:2}" ]] || return 0
    echo "Installing from conda-forge in $1: ${*:2}" >&2
    command -v micromamba >/dev/null || {
        echo "The tests need micromamba, for programs that Debian lacks: https://mamba.readthedocs.io" >&2
        exit 1
    }
    rm -rf "$1"
    micromamba create --quiet --yes --no-rc --prefix "$1" --channel conda-forge "${@:2}"
    echo "${*:2}" >"$1.packages"
}

# Makes a root filesystem with these packages, as a tar: FILE PACKAGES
make_root() {
    [[ $(cat "$1.packages" 2>/dev/null) != "$2" ]] || return 0
    echo "Making $1" >&2
    as_root bash images/bootstrap.sh --quiet --include="$2" >"$1"
    echo "$2" >"$1.packages"
}

# What virtual machines and the cluster need.
prepare_fleet_fixtures() {
    install_missing qemu-system-x86=qemu-system-x86_64 erofs-utils=mkfs.erofs e2fsprogs=mkfs.ext4 busybox-static iptables=iptables \
        nftables=nft jq=jq openssl=openssl binutils=strip
    local fixtures archive
    fixtures=$(target_dir)/fixtures
    make_root "$fixtures/runner.tar" "$(<images/runner.packages)"
    take_from_conda "$fixtures/cluster/conda" "${CLUSTER_PACKAGES[@]}"
    [[ -d $fixtures/cluster/deb && -d $fixtures/kernel ]] && return
    as_root apt-get update -qq
    rm -rf "$fixtures"/{partial,cluster/deb,kernel}
    mkdir -p "$fixtures/partial/kernel"
    (cd "$fixtures/partial" && apt-get download -qq containerd containernetworking-plugins 2>/dev/null)
    for archive in "$fixtures"/partial/*.deb; do dpkg-deb --extract "$archive" "$fixtures/cluster/deb"; done
    (cd "$fixtures/partial/kernel" && bash "$OLDPWD/images/kernel.sh" >/dev/null)
    mv "$fixtures/partial/kernel" "$fixtures/kernel"
    rm -r "$fixtures/partial"
}

# The console's tools, its browser and the identity provider.
prepare_console() {
    install_missing npm=npm chromium=chromium fonts-dejavu-core
    cmp -s console/package-lock.json console/node_modules/installed.json && return
    npm ci --silent --ignore-scripts --no-audit --prefix console
    cp console/package-lock.json console/node_modules/installed.json
}

# What only the tests need.
prepare_test_fixtures() {
    local fixtures
    fixtures=$(target_dir)/fixtures
    scripts/notices >"$fixtures/notices.txt"
    take_from_npm "@octokit/openapi@$GITHUB_OPENAPI_VERSION" generated/api.github.com.json "$fixtures/github.json"
    take_from_npm "@octokit/graphql-schema@$GITHUB_GRAPHQL_VERSION" schema.graphql "$fixtures/github.graphql"
    take_from_npm "@octokit/webhooks-examples@$GITHUB_WEBHOOKS_VERSION" api.github.com/index.json "$fixtures/webhooks.json"

    if [[ $(cat "$fixtures/jose.version" 2>/dev/null) != "$JOSE_VERSION" ]]; then
        npm install --silent --ignore-scripts --no-audit --prefix "$fixtures/jose" "jose@$JOSE_VERSION"
        echo "$JOSE_VERSION" >"$fixtures/jose.version"
    fi

    take_from_conda "$fixtures/conda" "${CONDA_PACKAGES[@]}"

    if [[ $(cat "$fixtures/moto.version" 2>/dev/null) != "$MOTO_VERSION" ]]; then
        /usr/bin/python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$fixtures/moto" \
            "moto[ec2]==$MOTO_VERSION" flask flask-cors
        echo "$MOTO_VERSION" >"$fixtures/moto.version"
    fi

    if [[ $(cat "$fixtures/schemathesis.version" 2>/dev/null) != "$SCHEMATHESIS_VERSION" ]]; then
        /usr/bin/python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$fixtures/schemathesis" \
            "schemathesis==$SCHEMATHESIS_VERSION"
        echo "$SCHEMATHESIS_VERSION" >"$fixtures/schemathesis.version"
    fi

    local tools=cargo,chromium,curl,default-jre-headless,golang-go,gradle,maven,npm,python3-pip
    # Debian 12's own cargo cannot use a sparse registry.
    if apt-cache show cargo-web >/dev/null 2>&1; then tools=${tools/cargo/cargo-web}; fi
    if [[ $(cat "$fixtures/tools.packages" 2>/dev/null) != "$tools $BUN $UV" ]]; then
        echo "Making the root filesystem with the tools" >&2
        npm install --silent --ignore-scripts --no-audit --prefix "$fixtures/bun" "$BUN"
        /usr/bin/python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$fixtures/uv" "$UV"
        local bun=("$fixtures"/bun/node_modules/@oven/bun-linux-*/bin/bun)
        as_root bash images/bootstrap.sh --quiet --include="$tools" \
            --customize-hook="copy-in ${bun[0]@Q} ${fixtures@Q}/uv/bin/uv /usr/local/bin" |
            zstd -q -1 -f -o "$fixtures/tools.tar.zst"
        echo "$tools $BUN $UV" >"$fixtures/tools.packages"
    fi

    make_root "$fixtures/docker.tar" "busybox-static docker.io iptables uidmap"
    take_from_debian docker-registry docker-registry "$fixtures"
    take_from_debian prometheus promtool "$fixtures"
}

# Runs a cargo command that builds as the user, and runs what it built as root.
cargo_as_root() {
    cargo --config "target.'cfg(unix)'.runner = ['$PWD/tests/as-root.sh']" "$@"
}
