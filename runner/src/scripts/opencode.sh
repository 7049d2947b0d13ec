#!/bin/bash
# Prepares OpenCode's folders, and starts the command in the remaining arguments.
set -e
config=$1 data=$2 moved_to=$3
shift 3
mkdir -p "$config" "$data"

# It would download the library for plugins into every new session, even one that has none.
shopt -s nullglob
needs_library=("$config"/plugin*/* "$config"/tool*/* "$config"/package.jso[n])
if ((${#needs_library[@]} == 0)); then
    mkdir -p "$config/node_modules"
    echo '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}' >"$config/package-lock.json"
elif [[ ! -e $config/package.json ]]; then
    rm -f "$config/package-lock.json"
fi

# A conversation stays in the directory that it began in, and a fork's may be another one.
if [[ -n $moved_to ]]; then
    quote="'"
    "${@:1:$#-1}" db "UPDATE session SET directory = '${moved_to//$quote/$quote$quote}'" </dev/null >&2
fi
exec "$@"
