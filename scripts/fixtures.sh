#!/bin/bash
# Sourced by the test and benchmark scripts: what they run against, kept in the target folder.

# shellcheck source=scripts/packages.sh
source scripts/packages.sh

FIXTURES=$(target_dir)/fixtures

CLAUDE_CODE_VERSION=2.1.358
# The agent, its program and its package. The versions are those in protocol/src/agent.rs.
AGENTS=("codex codex-acp @agentclientprotocol/codex-acp@2.13.0" "gemini gemini @google/gemini-cli@0.72.0"
    "opencode opencode opencode-ai@1.19.5")
GITHUB_OPENAPI_VERSION=24.0.0
GITHUB_GRAPHQL_VERSION=16.0.0
GITHUB_WEBHOOKS_VERSION=7.6.1
CLUSTER_PACKAGES=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd runc)
DEVCONTAINER_CLI_VERSION=0.91.0
JOSE_VERSION=6.3.1
MCP_PACKAGES=(@modelcontextprotocol/{sdk@1.32.3,server@2.6.0,client@2.6.0})
BUN=bun@1.5.0
UV=uv==0.13.15

# What every sealed test needs. Any arguments are more Debian packages.
prepare_fixtures() {
    install_for_berth git=git iproute2=ip npm=npm zstd=zstd "$@"
    local packages=curl,git-lfs,libcap2-bin,netcat-openbsd,openssl,procps,sudo
    mkdir -p "$FIXTURES"
    ln -sf "$(node -p process.execPath)" "$FIXTURES/node"

    if [[ $(cat "$FIXTURES/rootfs.packages" 2>/dev/null) != "$packages" ]]; then
        echo "Making the tests' root filesystem" >&2
        as_root bash images/bootstrap.sh --quiet --include="$packages" | zstd -q -1 -f -o "$FIXTURES/rootfs.tar.zst"
        echo "$packages" >"$FIXTURES/rootfs.packages"
    fi

    if [[ $(cat "$FIXTURES/claude.version" 2>/dev/null) != "$CLAUDE_CODE_VERSION" ]]; then
        echo "Installing Claude Code $CLAUDE_CODE_VERSION in $FIXTURES" >&2
        npm install --silent --ignore-scripts --no-audit --prefix "$FIXTURES/npm" "@anthropic-ai/claude-code@$CLAUDE_CODE_VERSION"
        ln -sf "$FIXTURES/npm/node_modules/@anthropic-ai/claude-code-linux-$(node -p process.arch)/claude" "$FIXTURES/claude"
        echo "$CLAUDE_CODE_VERSION" >"$FIXTURES/claude.version"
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
    mv unpacked/usr/*bin/"$2" .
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

# Installs Python packages in a folder of their own: NAME VERSION REQUIREMENT...
take_from_pypi() {
    [[ $(cat "$FIXTURES/$1.version" 2>/dev/null) != "$2" ]] || return 0
    /usr/bin/python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$FIXTURES/$1" "${@:3}"
    echo "$2" >"$FIXTURES/$1.version"
}

# Runs COMMAND in an empty folder, which becomes FOLDER only if COMMAND succeeds: FOLDER COMMAND...
make_folder() {
    [[ ! -d $1 ]] || return 0
    as_root apt-get update -qq
    rm -rf "$1.partial"
    mkdir -p "$1.partial"
    (
        cd "$1.partial" || exit
        "${@:2}"
    )
    mv "$1.partial" "$1"
}

# Unpacks Debian packages in the current folder.
unpack_from_debian() {
    local archive
    apt-get download -qq "$@" 2>/dev/null
    for archive in *.deb; do dpkg-deb --extract "$archive" .; done
    rm -- *.deb
}

# Makes a channel of the packages that micromamba has downloaded: CACHE CHANNEL
make_conda_channel() {
    local platform records
    for platform in noarch linux-64 linux-aarch64; do
        mkdir -p "$2/$platform"
        records=$(find "$1" -name repodata_record.json -exec cat {} + | jq --arg platform "$platform" 'select(.subdir == $platform) | del(.url, .channel)')
        jq -r .fn <<<"$records" | xargs -r -I NAME find "$1" -name NAME -exec cp {} "$2/$platform" \;
        jq -s 'def ending($text): map(select(.fn | endswith($text)) | {key: .fn, value: .}) | from_entries;
            {packages: ending(".tar.bz2"), "packages.conda": ending(".conda")}' <<<"$records" >"$2/$platform/repodata.json"
    done
}

# Runs berth's own installer: NAME PROGRAM PACKAGE
prepare_agent() {
    local folder=$FIXTURES/agents
    export npm_config_cache=$folder/cache
    BERTH_AGENT_DIR=$folder/$1 CONDA_PKGS_DIRS=$folder/$1.packages bash images/agent.sh "$2" package "$3" >/dev/null
    tar -C "$folder/$1" --sort=name -cf - . | zstd -q -1 -o "$folder/$1.tar.zst"
    [[ $1 != gemini ]] || npm pack --silent --pack-destination "$folder/mirror/npm" "$3" >/dev/null
}

# The agents as berth installs them, each in a folder and in a tar. `mirror` serves what installing Gemini CLI downloads.
prepare_agents() {
    local agent name program package folder=$FIXTURES/agents version job jobs=()
    version="${AGENTS[*]} $(sha256sum <images/agent.sh)"
    [[ $(cat "$folder.version" 2>/dev/null) != "$version" ]] || return 0
    echo "Installing Codex, Gemini CLI and OpenCode in $folder" >&2
    rm -rf "$folder"
    mkdir -p "$folder/mirror/npm"
    cp "$(command -v micromamba)" "$folder/mirror/"
    for agent in "${AGENTS[@]}"; do
        read -r name program package <<<"$agent"
        prepare_agent "$name" "$program" "$package" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
    make_conda_channel "$folder/gemini.packages" "$folder/mirror/conda/conda-forge"
    rm -rf "$folder"/{cache,*.packages}
    echo "$version" >"$folder.version"
}

prepare_microvm_fixtures() {
    install_missing qemu-system-x86=qemu-system-x86_64 erofs-utils=mkfs.erofs e2fsprogs=mkfs.ext4 busybox-static
    make_folder "$FIXTURES/kernel" bash "$PWD/images/kernel.sh" >/dev/null
}

# A root filesystem with the Docker that berth installs for --docker.
prepare_docker_image() {
    local packages=busybox-static,curl,uidmap version
    version="$packages $(sha256sum <images/docker.sh)"
    [[ $(cat "$FIXTURES/docker.tar.packages" 2>/dev/null) != "$version" ]] || return 0
    echo "Making the root filesystem with Docker" >&2
    as_root bash images/bootstrap.sh --quiet --include="$packages" --customize-hook="upload images/docker.sh /docker.sh" \
        --chrooted-customize-hook='bash /docker.sh >&2 && rm /docker.sh' >"$FIXTURES/docker.tar.partial"
    mv "$FIXTURES/docker.tar.partial" "$FIXTURES/docker.tar"
    echo "$version" >"$FIXTURES/docker.tar.packages"
}

prepare_cluster_fixtures() {
    install_missing busybox-static iptables=iptables nftables=nft jq=jq openssl=openssl binutils=strip
    take_from_conda "$FIXTURES/cluster/conda" "${CLUSTER_PACKAGES[@]}"
    make_root "$FIXTURES/runner.tar" "$(<images/runner.packages)"
    make_folder "$FIXTURES/cluster/deb" unpack_from_debian containerd containernetworking-plugins
}

# The console's tools, its browser and the identity provider.
prepare_console() {
    install_missing npm=npm chromium=chromium fonts-dejavu-core
    cmp -s console/package-lock.json console/node_modules/installed.json && return
    npm ci --silent --ignore-scripts --no-audit --prefix console
    cp console/package-lock.json console/node_modules/installed.json
}

prepare_notices() {
    scripts/notices >"$FIXTURES/notices.txt"
}

prepare_github_schemas() {
    install_missing npm=npm
    take_from_npm "@octokit/openapi@$GITHUB_OPENAPI_VERSION" generated/api.github.com.json "$FIXTURES/github.json"
    take_from_npm "@octokit/graphql-schema@$GITHUB_GRAPHQL_VERSION" schema.graphql "$FIXTURES/github.graphql"
    take_from_npm "@octokit/webhooks-examples@$GITHUB_WEBHOOKS_VERSION" api.github.com/index.json "$FIXTURES/webhooks.json"
}

prepare_devcontainer_cli() {
    [[ $(cat "$FIXTURES/devcontainer.version" 2>/dev/null) != "$DEVCONTAINER_CLI_VERSION" ]] || return 0
    npm install --silent --ignore-scripts --no-audit --prefix "$FIXTURES/devcontainer" "@devcontainers/cli@$DEVCONTAINER_CLI_VERSION"
    echo "$DEVCONTAINER_CLI_VERSION" >"$FIXTURES/devcontainer.version"
}

prepare_jose() {
    [[ $(cat "$FIXTURES/jose.version" 2>/dev/null) != "$JOSE_VERSION" ]] || return 0
    npm install --silent --ignore-scripts --no-audit --prefix "$FIXTURES/jose" "jose@$JOSE_VERSION"
    echo "$JOSE_VERSION" >"$FIXTURES/jose.version"
}

prepare_mcp_sdk() {
    [[ $(cat "$FIXTURES/mcp.packages" 2>/dev/null) != "${MCP_PACKAGES[*]}" ]] || return 0
    npm install --silent --ignore-scripts --no-audit --prefix "$FIXTURES/mcp" "${MCP_PACKAGES[@]}"
    echo "${MCP_PACKAGES[*]}" >"$FIXTURES/mcp.packages"
}

# A root filesystem with the package managers, runtimes and browser that must work behind the proxy.
prepare_tools_image() {
    local tools=cargo,chromium,curl,default-jre-headless,golang-go,gradle,maven,npm,python3-pip
    # Debian 12's own cargo cannot use a sparse registry.
    if apt-cache show cargo-web >/dev/null 2>&1; then tools=${tools/cargo/cargo-web}; fi
    if [[ $(cat "$FIXTURES/tools.packages" 2>/dev/null) != "$tools $BUN $UV" ]]; then
        echo "Making the root filesystem with the tools" >&2
        npm install --silent --ignore-scripts --no-audit --prefix "$FIXTURES/bun" "$BUN"
        /usr/bin/python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$FIXTURES/uv" "$UV"
        local bun=("$FIXTURES"/bun/node_modules/@oven/bun-linux-*/bin/bun)
        as_root bash images/bootstrap.sh --quiet --include="$tools" \
            --customize-hook="copy-in ${bun[0]@Q} ${FIXTURES@Q}/uv/bin/uv /usr/local/bin" |
            zstd -q -1 -f -o "$FIXTURES/tools.tar.zst"
        echo "$tools $BUN $UV" >"$FIXTURES/tools.packages"
    fi
}

# Runs a cargo command that builds as the user, and runs what it built as root.
cargo_as_root() {
    cargo --config "target.'cfg(unix)'.runner = ['$PWD/tests/as-root.sh']" "$@"
}
