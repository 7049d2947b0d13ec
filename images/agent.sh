#!/bin/bash
# Installs an agent in $BERTH_AGENT_DIR, so that it runs on any image with glibc. berth runs this as root in a sandbox.
#   agent.sh PROGRAM package NAME@VERSION    its makers' npm package
#   agent.sh PROGRAM script FILE             an owner's script
# Each package manager finds its registry by its own settings. A line "::progress PERCENT LABEL" moves the progress bar.
set -euo pipefail
program=$1 kind=$2 source=$3 dir=${BERTH_AGENT_DIR:?}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dir/bin"
cd "$work"
export XDG_CACHE_HOME=$work/cache MAMBA_ROOT_PREFIX=$work/conda npm_config_cache=${npm_config_cache:-$work/npm}
export npm_config_prefix=$dir npm_config_update_notifier=false npm_config_audit=false npm_config_fund=false
export npm_config_fetch_retry_mintimeout=1000 npm_config_fetch_retry_maxtimeout=5000

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# conda-forge's Node brings its own libraries, so it needs only glibc.
install_node() {
    [[ ! -e $dir/node ]] || return 0
    echo "::progress 50 Downloading Node for the agent"
    local conda
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --quiet --yes --channel conda-forge --prefix "$dir/node" nodejs=24
    else
        if ! python3 -m pip --version >/dev/null 2>&1; then
            has apt-get || fail "The image has none of micromamba, pip and apt, so it cannot download Node."
            apt-get update -qq --error-on=any
            apt-get install -qq --yes --no-install-recommends python3-pip >/dev/null
        fi
        # py-rattler is a conda client on PyPI.
        python3 -m pip install --quiet --only-binary :all: --target rattler py-rattler
        PYTHONPATH=rattler python3 -c "import asyncio, rattler, sys
packages = asyncio.run(rattler.solve(['conda-forge'], ['nodejs=24'], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(packages, sys.argv[1], show_progress=False))" "$dir/node"
    fi
    ln -sf /etc/ssl/certs/ca-certificates.crt "$dir/node/ssl/cacert.pem"
}

# The image's own npm comes first, because it has the image's settings.
need_npm() {
    has npm && return
    install_node
    PATH=$PATH:$dir/node/bin
}

# Makes each program that asks for `node` start the agent's own, which stays off the session's PATH.
use_own_node() {
    local file target is_needed=''
    for file in "$dir"/bin/*; do
        if [[ ! -f $file ]] || ! head -c 200 "$file" | head -n 1 | grep -aE '^#!.*[/ ]node( |$)' >/dev/null; then continue; fi
        is_needed=yes
        [[ -L $file ]] || { mv "$file" "$file.js" && ln -s "${file##*/}.js" "$file"; }
        target=$(realpath --relative-to "$dir/bin" "$file")
        rm "$file"
        # shellcheck disable=SC2016 # The new script expands these.
        printf '#!/bin/sh\nexec "${0%%/*}/../node/bin/node" "${0%%/*}"/%s "$@"\n' "${target@Q}" >"$file"
        chmod 755 "$file"
    done
    if [[ $program == node ]]; then
        is_needed=yes
        ln -sf ../node/bin/node "$dir/bin/node"
    fi
    if [[ -z $is_needed ]]; then
        rm -rf "$dir/node"
        return
    fi
    install_node
    rm -rf "$dir"/node/{conda-meta,include,share,lib/node_modules}
    find "$dir/node/bin" -mindepth 1 ! -name node -delete
    find "$dir/node/lib" \( -name '*.a' -o -name 'lib*san.so*' \) -delete
}

install_package() {
    need_npm
    echo "::progress 10 Downloading $source"
    npm install --global --ignore-scripts --loglevel error "$source"
    # These makers ship one native program, which a script of the package would choose for this CPU. Every runner of
    # the architecture gets this copy, so OpenCode's build for CPUs without AVX2 comes first.
    local cpu native codex modules=$dir/lib/node_modules/${source%@*}/node_modules
    cpu=$(node -p process.arch)
    for native in "$modules"/{opencode-linux-"$cpu"{-baseline,}/bin/opencode,@anthropic-ai/claude-code-linux-"$cpu"/claude}; do
        [[ -f $native ]] || continue
        rm -f "$dir"/bin/*
        install -m 755 "$native" "$dir/bin/$program"
        rm -r "${dir:?}/lib"
    done
    use_own_node
    # npm goes on without an optional package that it could not download, and the native programs are optional.
    echo "::progress 80 Trying the agent"
    codex=$modules/@openai/codex/bin/codex.js
    if ! HOME=$work "$dir/bin/$program" --version </dev/null || { [[ -f $codex ]] && ! HOME=$work "$dir/node/bin/node" "$codex" --version; }; then
        fail "$source does not run. The registry may lack its package for linux-$cpu, or the image may lack glibc."
    fi
}

run_script() {
    local was_in_image=''
    if has "$program"; then was_in_image=yes; fi
    if grep -qwE 'npm|npx' "$source"; then need_npm; fi
    PATH=$dir/bin:$PATH CARGO_INSTALL_ROOT=$dir GOBIN=$dir/bin UV_TOOL_BIN_DIR=$dir/bin UV_TOOL_DIR=$dir/uv/tools \
        UV_PYTHON_INSTALL_DIR=$dir/uv/python UV_PYTHON_PREFERENCE=only-managed bash -eo pipefail "$source" </dev/null
    if [[ -z $(find "$dir" -path "$dir/node" -prune -o ! -type d -print -quit) ]]; then
        fail "The script put nothing in \$BERTH_AGENT_DIR ($dir), which is all that berth keeps."
    fi
    use_own_node
    if [[ $program == "$dir"/* && ! -x $program ]]; then
        fail "The script did not make the program $program."
    elif [[ $program != */* && -z $was_in_image && ! -x $dir/bin/$program ]]; then
        fail "The script did not make the program \$BERTH_AGENT_DIR/bin/$program. berth keeps only that folder."
    fi
}

case $kind in
package) install_package ;;
script) run_script ;;
esac
chmod -R a+rX,go-w,ug-s "$dir"
