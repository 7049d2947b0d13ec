#!/bin/bash
# Prepares Codex's folder, and starts the command in the arguments.
set -e
mkdir -p "$CODEX_HOME"

# Only this file is read before Codex starts to download its catalogue of plugins.
if [[ ! -e $CODEX_HOME/config.toml ]]; then
    printf '%s\n' 'check_for_update_on_startup = false' 'analytics.enabled = false' \
        'features.plugins = false' >"$CODEX_HOME/config.toml"
fi

# Its index has each conversation's full path, and a fork's folder may be another one. It makes a
# missing index again.
marker=$CODEX_HOME/.berth-path
if [[ -e $marker && $(<"$marker") != "$CODEX_HOME" ]]; then
    rm -f "$CODEX_HOME"/state_*.sqlite*
fi
printf %s "$CODEX_HOME" >"$marker"
exec "$@"
