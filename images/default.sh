#!/bin/bash
# The recipe of the default image. It runs as root in a sandbox on a minimal Debian or Ubuntu.
# A line "::progress PERCENT LABEL" moves the progress bar.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

echo "::progress 0 Reading the package lists"
apt-get update

# Debian 12's own rustc is too old for most crates. It carries a current one for building browsers.
rust=(rustc cargo)
if apt-cache show cargo-web >/dev/null 2>&1; then
    rust=(rustc-web cargo-web)
fi

# apt reports on descriptor 3: a quarter of the bar is for the download, and the rest for installing.
show_progress() {
    local phase percent label
    while IFS=: read -r phase _ percent label; do
        [[ $percent =~ ^[0-9]+ ]] || continue
        case $phase in
        dlstatus) echo "::progress $((BASH_REMATCH[0] / 4)) Downloading packages" ;;
        pmstatus) echo "::progress $((25 + BASH_REMATCH[0] * 3 / 4)) $label" ;;
        esac
    done
}

{
    apt-get install --yes -o APT::Status-Fd=3 -o Dpkg::Use-Pty=0 \
        git gh curl jq ripgrep ca-certificates less procps sudo unzip xz-utils \
        build-essential pkg-config \
        python3 python3-dev python3-pip python3-venv python-is-python3 \
        nodejs npm "${rust[@]}" 3>&1 1>&4 | show_progress
} 4>&1

# A sandbox is disposable, so pip may install beside the system's packages.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
apt-get clean
