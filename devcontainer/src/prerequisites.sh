#!/bin/sh
# Installs bash and git, which berth needs in every image, if the image lacks them.
set -e
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
has() {
    command -v "$1" >/dev/null
}

for program in bash git; do
    has "$program" || set -- "$@" "$program"
done
[ $# -gt 0 ] || exit 0
echo "::progress 97 Installing $*"
if has apt-get; then
    apt-get update -qq
    apt-get install --yes --quiet --no-install-recommends ca-certificates "$@"
    apt-get clean
elif has apk; then
    apk add --no-cache "$@"
elif has zypper; then
    zypper --non-interactive install "$@"
elif has pacman; then
    pacman --sync --refresh --noconfirm "$@"
elif manager=$(command -v dnf || command -v microdnf || command -v tdnf || command -v yum); then
    "$manager" install -y "$@"
else
    echo "The image has no package manager that berth knows."
    exit 1
fi
