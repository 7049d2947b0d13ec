#!/bin/bash
# The recipe of the default image. It runs as root in a sandbox on a minimal Debian or Ubuntu.
# A line "::progress PERCENT LABEL" moves the progress bar.
# After any change to this file, each installation builds its default image again.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PATH=/usr/local/bin:$PATH
work=$(mktemp -d)
cd "$work"
# Keeps every download cache out of the image.
export XDG_CACHE_HOME=$work/cache npm_config_cache=$work/npm npm_config_update_notifier=false

echo "::progress 0 Reading the package lists"
apt-get update

# Debian 12's own rustc is too old for most crates. It carries a current one for building browsers.
rust=(rustc cargo)
if apt-cache show cargo-web >/dev/null 2>&1; then
    rust=(rustc-web cargo-web)
fi

# apt reports on descriptor 3. Its download takes the bar to 15%, and installing takes it to 60%.
show_progress() {
    local phase percent label
    while IFS=: read -r phase _ percent label; do
        [[ $percent =~ ^[0-9]+ ]] || continue
        case $phase in
        dlstatus) echo "::progress $((BASH_REMATCH[0] * 15 / 100)) Downloading packages" ;;
        pmstatus) echo "::progress $((15 + BASH_REMATCH[0] * 45 / 100)) $label" ;;
        esac
    done
}

{
    apt-get install --yes --no-install-recommends -o APT::Status-Fd=3 -o Dpkg::Use-Pty=0 \
        git ca-certificates curl wget gnupg openssh-client rsync sudo \
        bc file gawk gettext-base jq less nano ripgrep sqlite3 time tree vim-tiny \
        bzip2 unzip xz-utils zip zstd \
        bind9-dnsutils iproute2 iputils-ping lsof net-tools netcat-openbsd procps psmisc \
        lsb-release media-types netbase tzdata \
        build-essential pkg-config libssl-dev python3-pip "${rust[@]}" 3>&1 1>&4 | show_progress
} 4>&1
apt-get clean
update-alternatives --install /usr/bin/vim vim /usr/bin/vim.tiny 10

# The distribution's Node, Python, gh and git-lfs are too old, so they come from conda-forge.
# py-rattler is a conda client on PyPI, and it fetches the one that stays in the image.
echo "::progress 60 Installing micromamba"
# A sandbox is disposable, so pip may install beside the system's packages.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
/usr/bin/python3 -m pip install --quiet --only-binary :all: --target rattler py-rattler
PYTHONPATH=rattler /usr/bin/python3 -c "import asyncio, rattler
packages = asyncio.run(rattler.solve(['conda-forge'], ['micromamba'], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(packages, '/opt/micromamba', show_progress=False))"
ln -s /opt/micromamba/bin/micromamba /usr/local/bin/

# Makes a conda folder's programs trust what the system does, such as a company's CA, even with SSL_CERT_FILE unset.
use_system_certificates() {
    ln -sf /etc/ssl/certs/ca-certificates.crt "$1/ssl/cacert.pem"
}

# Installs packages from conda-forge: FOLDER PACKAGE...
from_conda() {
    micromamba create --quiet --yes --root-prefix "$work/conda" --channel conda-forge --prefix "$@"
}

echo "::progress 68 Installing gh and git-lfs"
from_conda "$work/git" 'gh>=2.82.1' git-lfs
install "$work"/git/bin/{gh,git-lfs} /usr/local/bin/
git lfs install --system --skip-repo

echo "::progress 75 Installing Python"
from_conda /opt/python python=3.13 pip setuptools
use_system_certificates /opt/python
# pip puts commands in /opt/python/bin, so that becomes a link to a folder in PATH. The original cannot go in PATH,
# because its openssl, tput and others would hide the system's.
mv /opt/python/bin /opt/python/libexec-bin
ln -s /usr/local/bin /opt/python/bin
ln -s /opt/python/libexec-bin/{python,python3,python3.13,pydoc3} /usr/local/bin/
# This script finds Python's folder from its own path, so a link to it would not do.
printf '#!/bin/sh\nexec /opt/python/libexec-bin/python3-config "$@"\n' | install /dev/stdin /usr/local/bin/python3-config
cp /opt/python/libexec-bin/{pip,pip3} /usr/local/bin/
# C extensions link with the system's linker, because conda's cannot find the libraries that apt installs.
find /opt/python -path '*compiler_compat/ld' -delete
rm -r /opt/python/conda-meta
pip install --quiet --only-binary :all: uv

echo "::progress 85 Installing Node"
from_conda /opt/node nodejs=24
use_system_certificates /opt/node
# npm lives among the global packages, so that it can upgrade itself.
mkdir -p /opt/node/etc /usr/local/lib/node_modules
echo 'prefix=/usr/local' >/opt/node/etc/npmrc
mv /opt/node/lib/node_modules/npm /usr/local/lib/node_modules/
mv /opt/node/bin/{npm,npx} /usr/local/bin/
ln -s /opt/node/bin/node /usr/local/bin/
# node-gyp compiles addons against these headers, and so downloads none.
headers=/root/.cache/node-gyp/$(node -p process.versions.node)
mkdir -p "$headers/include/node"
ln -s /opt/node/include/node/* "$headers/include/node/"
cp -rsn /opt/node/include/{openssl,uv,uv.h} "$headers/include/node/"
jq .installVersion /usr/local/lib/node_modules/npm/node_modules/node-gyp/package.json >"$headers/installVersion"

echo "::progress 92 Installing corepack, pnpm and Yarn"
npm install --global --prefix /opt/node --no-audit --no-fund --force corepack
# In /usr/local/bin, these links would make `npm install --global pnpm` fail.
ln -s /opt/node/bin/{corepack,pnpm,pnpx,yarn,yarnpkg} /usr/bin/
# What corepack runs in a project that pins no version. Such a project tends to be older than pnpm 11.
pnpm=$(npm view pnpm@10 version --json | jq -r '.[]' | sort --version-sort | tail -1)
registry=$(npm config get registry)
for package in "pnpm@$pnpm" yarn@1.22.22; do
    COREPACK_HOME=/root/.cache/node/corepack COREPACK_NPM_REGISTRY=${registry%/} \
        corepack install --global "$package+sha1.$(npm view "$package" dist.shasum)"
done

cd /
rm -rf "$work" /root/.conda
