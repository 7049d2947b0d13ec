#!/bin/bash
# Prepares Gemini CLI's folder, and starts the command in the remaining arguments.
set -e
directory=$1 projects=$2 attachments=$3
shift 3
folder=$GEMINI_CLI_HOME/.gemini
mkdir -p "$folder"/{tmp,history}/berth "$attachments"

# It files conversations by working directory, and a fork's may be another one.
printf %s "$projects" >"$folder/projects.json"
printf %s "$directory" >"$folder/tmp/berth/.project_root"
printf %s "$directory" >"$folder/history/berth/.project_root"

# It ignores a file of defaults that root does not own.
[[ -e $folder/settings.json ]] || ln -sf "$GEMINI_CLI_SYSTEM_DEFAULTS_PATH" "$folder/settings.json"
exec "$@"
