#!/bin/bash
# Carries each digest from the signing program to the runner on stdout, and the signature back from stdin.
folder=$1
chmod 755 "$folder/sign"
mkfifo -m 666 "$folder/to-sign"
exec 3<>"$folder/to-sign"
echo ready
while read -r digest reply <&3; do
    echo "$digest"
    read -r signature
    [[ ! -p $reply ]] || printf '%s\n' "$signature" 1<>"$reply" || true
done
