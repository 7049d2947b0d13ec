#!/bin/bash
# Makes a Debian or Ubuntu instance into the image of EC2 runners. Run it there as root, then create an AMI of it.
# Usage: ec2.sh BERTH [CLAUDE], with berth's program. Give your own copy of Claude Code's only if berth must not install it.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
berth=${1:?name the file with the berth program}

apt-get update
xargs apt-get install --yes --no-install-recommends <"$(dirname "$0")/runner.packages"
bash "$(dirname "$0")/gh.sh"
install -m 755 "$berth" /usr/local/bin/berth
[[ -z ${2:-} ]] || install -m 755 "$2" /usr/local/bin/claude

mkdir -p /etc/berth
[[ -f /etc/berth/runner.env ]] || cat >/etc/berth/runner.env <<END
# Variables of every runner that starts from this image, such as HTTPS_PROXY. Keep secrets out.
BERTH_DATA_DIR=/var/lib/berth
END

# An upgrade at first boot would compete with the session, and could restart the instance.
mkdir -p /etc/systemd/system
for unit in apt-daily.timer apt-daily-upgrade.timer; do ln -sf /dev/null "/etc/systemd/system/$unit"; done
# User data runs only at what cloud-init takes for a first boot.
if command -v cloud-init >/dev/null; then cloud-init clean --logs; fi
berth --version
