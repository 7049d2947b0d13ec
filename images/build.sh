#!/bin/bash
# Builds one of berth's images as an OCI archive, with no container engine and no registry.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

usage() {
    cat >&2 <<END
Usage: images/build.sh [OPTION]... server|runner|session OUT.tar
  --tag REFERENCE  the name in the archive [default: localhost/berth-KIND:latest]
  --berth FILE     berth's program, built on this release of Debian [default: target/release/berth]
  --claude FILE    your own copy of Claude Code's native program, for a runner that must not install it
  --base FILE      keep the root filesystem in this tar, and use it again if it is there
END
    exit 2
}

tag='' berth=${CARGO_TARGET_DIR:-$here/../target}/release/berth claude='' base=''
while [[ ${1:-} == --* && $# -gt 2 ]]; do
    case $1 in
    --tag) tag=$2 ;;
    --berth) berth=$2 ;;
    --claude) claude=$2 ;;
    --base) base=$2 ;;
    *) usage ;;
    esac
    shift 2
done
[[ $# == 2 && (-z $claude || $1 == runner) ]] || usage
kind=$1 out=$2 tag=${tag:-localhost/berth-$1:latest}

path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# Prints mmdebstrap's option for running a script of this folder in the new system.
hook() {
    echo "--customize-hook=chroot \"\$1\" bash -c \"\$(cat ${here@Q}/$1)\" >&2"
}

case $kind in
server)
    options=()
    config='{"User": "65532:65532", "Entrypoint": ["berth"], "Cmd": ["server", "--listen", "0.0.0.0:7000"]}'
    ;;
runner)
    options=(--include="$(<"$here/runner.packages")" "$(hook gh.sh)")
    config='{"Entrypoint": ["berth", "self-hosted-runner"]}'
    ;;
session)
    options=("$(hook default.sh)" "$(hook full.sh)")
    config='{"Cmd": ["bash"]}'
    ;;
*) usage ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{own/usr/local/bin,own/var/lib/berth,oci/blobs/sha256}
if [[ $kind != session ]]; then
    [[ -f $berth ]] || { echo "$berth is missing. Build it with: cargo build --release --features ec2" >&2 && exit 1; }
    install -m 755 "$berth" "$work/own/usr/local/bin/berth"
    [[ -z $claude ]] || install -m 755 "$claude" "$work/own/usr/local/bin/claude"
fi
base=${base:-$work/base.tar}
if [[ ! -f $base ]]; then
    bash "$here/bootstrap.sh" "${options[@]}" >"$base.partial"
    mv "$base.partial" "$base"
fi

# Stores a file as a blob, and prints its descriptor: FILE MEDIA_TYPE
store() {
    local digest
    digest=$(sha256sum <"$1" | cut -d' ' -f1)
    cp --reflink=auto "$1" "$work/oci/blobs/sha256/$digest"
    jq -n --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$digest" --argjson size "$(stat -Lc %s "$1")" \
        '{mediaType: $type, $digest, $size}'
}

chmod -R u=rwX,go=rX "$work/own"
as_root=(--owner=0 --group=0 --numeric-owner)
tar -C "$work/own" "${as_root[@]}" -cf "$work/own.tar" usr
[[ $kind != server ]] || tar -C "$work/own" --owner=65532 --group=65532 --numeric-owner -rf "$work/own.tar" var/lib/berth
layers=$({ store "$base" layer.v1.tar && store "$work/own.tar" layer.v1.tar; } | jq -s)
jq -n --argjson layers "$layers" --argjson config "$config" --arg architecture "$(dpkg --print-architecture)" \
    --arg path "PATH=$path" --arg kind "$kind" '{$architecture, os: "linux",
    config: ($config + {Env: ([$path] + if $kind == "session" then [] else ["BERTH_DATA_DIR=/var/lib/berth"] end)}),
    rootfs: {type: "layers", diff_ids: [$layers[].digest]}}' >"$work/config.json"
jq -n --argjson layers "$layers" --argjson config "$(store "$work/config.json" config.v1+json)" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, $layers}' >"$work/manifest.json"
store "$work/manifest.json" manifest.v1+json | jq --arg tag "$tag" '{schemaVersion: 2, manifests: [. + {annotations:
    {"io.containerd.image.name": $tag, "org.opencontainers.image.ref.name": ($tag | split(":") | last)}}]}' >"$work/oci/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/oci/oci-layout"
tar -C "$work/oci" "${as_root[@]}" -cf "$out" oci-layout index.json blobs
echo "$out holds $tag"
