#!/bin/bash
# Installs a current gh in a runner's image, for sessions with the isolation process. Run it as root.
# GitHub refuses the queries of the distribution's gh, so this one comes from conda-forge, through a client on PyPI.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
work=$(mktemp -d)
export XDG_CACHE_HOME=$work/cache

had_pip=$(dpkg-query --show --showformat '${db:Status-Status}' python3-pip 2>/dev/null) || true
apt-get install --yes --no-install-recommends python3-pip
/usr/bin/python3 -m pip install --quiet --only-binary :all: --target "$work/rattler" py-rattler
PYTHONPATH=$work/rattler /usr/bin/python3 -c "import asyncio, rattler, sys
packages = asyncio.run(rattler.solve(['conda-forge'], ['gh>=2.82.1'], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(packages, sys.argv[1], show_progress=False))" "$work/gh"
install "$work/gh/bin/gh" /usr/local/bin/

[[ $had_pip == installed ]] || apt-get purge --yes --auto-remove python3-pip
apt-get clean
rm -rf "$work"
/usr/local/bin/gh --version
