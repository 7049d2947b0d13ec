#!/bin/bash
# Installs Docker with buildx and Compose, unless the image has a dockerd of its own.
# berth runs this before the setup script of an environment with --docker. It is also a recipe:
#   berth image build docker images/docker.sh --from default
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
! command -v dockerd >/dev/null || exit 0
command -v apt-get >/dev/null || {
    echo "The image has no dockerd, and berth can install Docker only with apt. Add Docker to the image." >&2
    exit 1
}

echo "Installing Docker"
apt=(apt-get -qq -o Dpkg::Use-Pty=0 -o APT::Update::Error-Mode=any)
# A source of the image's own may be out of reach.
apt-get -qq update || true

install_packages() {
    "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
    apt-get clean
}

# shellcheck source=/dev/null
source /etc/os-release
if [[ ${VERSION_CODENAME:-} != bookworm ]]; then
    # Debian and Ubuntu name and split the packages differently.
    packages=(docker.io iptables xz-utils)
    for names in docker-cli docker-buildx "docker-compose-v2 docker-compose"; do
        for name in $names; do
            if apt-cache show "$name" 2>/dev/null | grep -c ^Filename >/dev/null; then
                packages+=("$name")
                break
            fi
        done
    done
    install_packages "${packages[@]}"
    exit
fi

# Debian 12's Docker is too old for today's Dockerfiles, and has neither buildx nor Compose 2. Debian 13's programs run
# on Debian 12, so they are unpacked from the same mirror, and apt itself never learns of that release.
install_packages iptables runc tini xz-utils
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial
# shellcheck disable=SC2016 # These are apt's fields, not the shell's.
apt-get indextargets --format '$(ORIGIN) deb $(REPO_URI) $(CODENAME) main' 'Identifier: Packages' |
    sed -nE 's#^Debian (deb [^ ]+) bookworm(-security)? main$#\1 trixie\2 main#p' | sort -u >sources.list
apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work" -o APT::Sandbox::User=root -o Acquire::Languages=none)
"${apt[@]}" update
"${apt[@]}" download containerd docker-buildx docker-cli docker-compose docker.io
printf '%s\0' ./*.deb | xargs -0 -P 4 -I '{}' dpkg-deb --extract '{}' .

mkdir -p /usr/local/bin /usr/local/libexec/docker/cli-plugins
mv usr/libexec/docker/cli-plugins/* /usr/local/libexec/docker/cli-plugins/
ln -sf ../libexec/docker/cli-plugins/docker-compose /usr/local/bin/
ln -sf /usr/bin/tini-static /usr/local/bin/docker-init
mv usr/bin/{containerd,containerd-shim-runc-v2,docker} usr/sbin/{docker-proxy,dockerd} /usr/local/bin/
