#!/bin/bash
# The recipe of a fuller image, with the toolchains that cloud sessions commonly have. It starts from the default image:
#   berth image build full images/full.sh --from default
# Debian 12 is too old for several, so those come from conda-forge, each in its own folder of /opt.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PATH=/usr/local/bin:$PATH
cd /tmp
command -v micromamba >/dev/null || {
    echo "This recipe needs the current default image. Build that first, with: berth image build" >&2
    exit 1
}

echo "::progress 0 Installing Debian's packages"
apt-get update
apt-get install --yes -o Dpkg::Use-Pty=0 chromium-driver clang cmake composer maven ninja-build rbenv \
    redis-server tmux vim
apt-get clean

echo "::progress 30 Installing Python's tools"
for tool in black conan mypy poetry pytest ruff yq; do
    UV_TOOL_DIR=/opt/uv UV_TOOL_BIN_DIR=/usr/local/bin uv tool install --no-cache --native-tls "$tool"
done

# Installs packages in /opt/NAME, and puts some of their programs in PATH: NAME PACKAGES [PROGRAM]...
toolchain() {
    echo "::progress 50 Installing $1"
    read -ra packages <<<"$2"
    micromamba create --quiet --yes --root-prefix /tmp/conda --prefix "/opt/$1" --channel conda-forge "${packages[@]}"
    for program in "${@:3}"; do ln -sf "/opt/$1/bin/$program" /usr/local/bin/; done
}

toolchain node20 nodejs=20
toolchain node22 nodejs=22
toolchain ruby3.1 ruby=3.1
toolchain ruby3.2 ruby=3.2
toolchain ruby3.3 ruby=3.3 ruby gem bundle
toolchain php php=8.5 php
toolchain java "openjdk=21 gradle" java javac gradle
toolchain go go-nocgo go gofmt
toolchain postgresql postgresql=16 initdb pg_ctl postgres psql pg_dump createdb
mkdir -p /root/.rbenv/versions
for version in 3.1 3.2 3.3; do ln -sfn "/opt/ruby$version" "/root/.rbenv/versions/$version"; done

echo "::progress 90 Installing Node's tools"
npm install --global --prefix /usr/local --no-audit --no-fund --cache /tmp/npm bun eslint prettier
rm -rf /tmp/conda /tmp/npm

cat >/usr/local/bin/check-tools <<'END'
#!/bin/bash
# Prints the version of each tool of this image, and fails if one does not run.
status=0
for tool in python3 pip poetry uv black mypy pytest ruff node /opt/node{20,22}/bin/node npm yarn pnpm bun eslint prettier \
    chromedriver ruby /opt/ruby3.{1,2}/bin/ruby gem bundle rbenv php composer java mvn gradle 'go version' rustc cargo gcc \
    clang cmake ninja conan psql redis-server git git-lfs gh jq yq rg 'tmux -V' vim nano; do
    [[ $tool == *' '* ]] && command=$tool || command="$tool --version"
    said=$($command 2>/dev/null </dev/null) || said='' status=1
    printf '%-26s %s\n' "$tool" "$(grep -m1 '[0-9]\.[0-9]' <<<"$said" || echo "${said:-DOES NOT RUN}")"
done
exit $status
END
chmod +x /usr/local/bin/check-tools
check-tools
