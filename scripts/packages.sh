#!/bin/bash
# Sourced by the other scripts: installing what is missing, and nothing else.

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

# Each argument is a Debian package, or PACKAGE=PROGRAM if that program in PATH will do in its place.
install_missing() {
    local wanted missing=()
    for wanted in "$@"; do
        if [[ $wanted == *=* ]] && PATH=$PATH:/usr/sbin command -v "${wanted#*=}" >/dev/null; then
            continue
        elif [[ $(dpkg-query --show --showformat '${db:Status-Status}' "${wanted%=*}" 2>/dev/null) != installed ]]; then
            missing+=("${wanted%=*}")
        fi
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get, as root: ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

require_cargo() {
    command -v cargo >/dev/null || {
        echo "berth needs Rust 1.94.1 or later: https://rustup.rs" >&2
        exit 1
    }
}

# What building and running berth needs.
install_for_berth() {
    require_cargo
    install_missing build-essential ca-certificates runc=runc uidmap=newuidmap mmdebstrap=mmdebstrap "$@"
}

target_dir() {
    realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}"
}
