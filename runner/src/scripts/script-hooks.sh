# shellcheck shell=bash
# Sourced on the first line of a setup or start script. It writes three files next to the script:
#   SCRIPT.before, SCRIPT.after   the exported variables at the start and at the end, each as NAME=value and a NUL
#   SCRIPT.line                   the line that ended the script, and then the lines that called it
# It sets no EXIT trap, because scripts set their own. It sets no DEBUG trap, because that changes the status of `exit`
# in a script's traps.

__berth_script=$0
__berth_has_line=

__berth_save_variables() {
    local __berth_name
    compgen -e | while IFS= read -r __berth_name; do
        printf '%s=%s\0' "$__berth_name" "${!__berth_name-}"
    done >|"$__berth_script.$1" || true
}

# Only the first call counts. A later one comes from the script's EXIT trap.
__berth_save_line() {
    local frame lines=
    for ((frame = 1; frame < ${#BASH_SOURCE[@]}; frame++)); do
        if [[ ${BASH_SOURCE[frame]} == "$__berth_script" ]]; then lines+="${BASH_LINENO[frame - 1]} "; fi
    done
    if [[ ! $__berth_has_line ]]; then echo "$lines" >|"$__berth_script.line" || true; fi
    __berth_has_line=1
}

# A subshell in parentheses has saved its own line, which is more exact.
__berth_on_error() {
    if [[ $- == *e* && $BASH_COMMAND != '('* ]]; then __berth_save_line; fi
}

# The runner appends a call of this to the script. It keeps the status of the last command.
__berth_on_end() {
    local __berth_status=$?
    __berth_save_line
    if ((BASHPID == $$)); then __berth_save_variables after; fi
    return "$__berth_status"
}

# The redirections keep berth's commands out of the output of `set -x`.
exit() {
    { __berth_on_end && :; } 2>/dev/null
    builtin exit "$@"
}

__berth_save_variables before
set -eEo pipefail
# "$_" comes last, so that it keeps its value.
trap '{ __berth_on_error "$_"; } 2>/dev/null' ERR
