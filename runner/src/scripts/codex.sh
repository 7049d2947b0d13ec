#!/bin/bash
# Prepares Codex's folder, and starts the command in the arguments.
set -e
mkdir -p "$CODEX_HOME"

# Only this file is read before Codex starts to download its catalogue of plugins.
if [[ ! -e $CODEX_HOME/config.toml ]]; then
    printf '%s\n' 'check_for_update_on_startup = false' 'analytics.enabled = false' \
        'features.plugins = false' >"$CODEX_HOME/config.toml"
fi
exec "$@"
