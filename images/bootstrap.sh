#!/bin/bash
# Writes a minimal system to stdout, as a tar: the host's own release, from the host's own apt sources.
# A recipe starts from this unless it names an image. Any arguments go to mmdebstrap.
set -euo pipefail

if ! command -v mmdebstrap >/dev/null; then
    echo "mmdebstrap is not installed. On Debian or Ubuntu: sudo apt-get install mmdebstrap" >&2
    echo "Or bring an image with bash and git: berth image pull default REFERENCE" >&2
    exit 1
fi

# shellcheck source=/dev/null
source /etc/os-release
suite=${VERSION_CODENAME:-stable}

# The distribution's own sources only. With none, mmdebstrap uses the distribution's public mirror.
# shellcheck disable=SC2016 # These are apt's fields, not the shell's.
mapfile -t sources < <(
    apt-get indextargets --format '$(ORIGIN) deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
        sed -nE 's#^(Debian|Ubuntu) (deb https?://)#\2#p' | sort -u
)

# A site whose mirror lags has told the host's apt to accept that.
options=()
while read -r option; do
    options+=("--aptopt=$option")
done < <(apt-config dump | grep -E '^Acquire::Check-(Valid-Until|Date) ')

# shellcheck disable=SC2016 # mmdebstrap gives the hook its root as $1.
exec mmdebstrap --mode=unshare --variant=apt --format=tar --include=ca-certificates,git "${options[@]}" "$@" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/info/*' \
    --aptopt='APT::Install-Recommends "false"' \
    --customize-hook='echo berth > "$1/etc/hostname"; : > "$1/etc/resolv.conf"' \
    "$suite" - "${sources[@]}"
