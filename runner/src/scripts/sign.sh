#!/bin/bash
# git's gpg.ssh.program. The key is the berth server's, and the runner asks for each signature.
[[ $1 == -Y && $2 == sign ]] || exec ssh-keygen "$@"
set -eo pipefail
file=${*: -1}
trap 'rm -f "$file.reply"' EXIT
mkfifo -m 600 "$file.reply"
exec 3<>"$file.reply"
digest=$(sha512sum <"$file")
echo "${digest%% *} $file.reply" 1<>"${0%/*}/to-sign"
if ! read -r -t 60 -u 3 signature || [[ -z $signature ]]; then
    echo "the berth server gave no signature. The runner's log has the cause" >&2
    exit 1
fi
printf '%b' "$signature" >"$file.sig"
