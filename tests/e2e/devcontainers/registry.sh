#!/bin/bash
# Sourced by the tests of dev containers: fills the registry on a.test:5000.

# Pushes an image: NAME CONFIG_FILE LAYER.tar.zst...
push_image() {
    local url=https://a.test:5000/v2/$1 file digest upload type=application/vnd.oci.image
    for file in "${@:2}"; do
        digest=sha256:$(sha256sum <"$file" | cut -c-64)
        upload=$(curl -fsS --cacert ca.crt -X POST -w '%header{location}' "$url/blobs/uploads/")
        curl -fsS --cacert ca.crt -T "$file" "$upload&digest=$digest"
        printf '{"digest": "%s", "size": %s}' "$digest" "$(stat -Lc %s "$file")"
    done | jq -s --arg type $type '{schemaVersion: 2, mediaType: "\($type).manifest.v1+json",
        config: (.[0] + {mediaType: "\($type).config.v1+json"}),
        layers: (.[1:] | map(. + {mediaType: "\($type).layer.v1.tar+zstd"}))}' |
        curl -fsS --cacert ca.crt -X PUT -H "content-type: $type.manifest.v1+json" --data-binary @- "$url/manifests/latest"
}

# Writes a feature that records how it was installed: FOLDER MANIFEST
write_feature() {
    mkdir -p "$1"
    jq --arg id "${1##*/}" '. + {id: $id, name: $id, version: "1.0.0"}' <<<"$2" >"$1/devcontainer-feature.json"
    # shellcheck disable=SC2016 # It is the script's text.
    printf '#!/bin/sh\necho "%s ${VERSION:--} $_REMOTE_USER_HOME ${TOOL_HOME:--}" >>/installed\n' "${1##*/}" >"$1/install.sh"
}
