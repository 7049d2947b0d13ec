#!/bin/bash
# Downloads one small package with the package manager named by $1, so that the proxy sees where it goes.
# Exits 100 if the image does not have that package manager.
set -euo pipefail
cd "$(mktemp -d)"

need() {
    command -v "$1" >/dev/null || exit 100
}

case $1 in
apt)
    need apt-get
    apt-get update --error-on=any || exit 1
    apt-get -o APT::Sandbox::User=root download hostname || exit 1
    ;;
pip)
    need python3
    python3 -m pip --version >/dev/null 2>&1 || exit 100
    python3 -m pip download --no-deps --no-cache-dir --disable-pip-version-check six
    ;;
npm)
    need npm
    npm pack --cache cache --no-update-notifier is-number
    ;;
cargo)
    need cargo
    cargo init --name probe --vcs none
    echo 'itoa = "1"' >>Cargo.toml
    cargo fetch
    ;;
conda)
    conda=$(command -v micromamba || command -v mamba || command -v conda) || exit 100
    "$conda" create --yes --prefix "$PWD/env" --channel conda-forge --no-deps tzdata
    ;;
esac
