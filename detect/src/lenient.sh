#!/bin/bash
# The start of a detected setup script. One command's failure does not stop the others. Two files appear next to the script:
#   SCRIPT.failures   each command that failed, with the end of its output
#   SCRIPT.notes      what was installed in place of what was asked for

# Package managers are installed here, and an image may have a PATH of its own.
[[ :$PATH: == *:$HOME/.local/bin:* ]] || export PATH=$HOME/.local/bin:$PATH

attempt() {
    echo "\$ $1"
    (eval "$1") </dev/null 2>&1 | tee "$0.output"
}

report_failure() {
    echo "\$ $1"
    tail -n 15 "$0.output" | tail -c 1200
    echo
} >>"$0.failures"

# COMMAND [RESCUE]
set_up() {
    attempt "$1" && return
    report_failure "$1"
    if [[ -n ${2:-} ]] && attempt "$2"; then
        echo "Then this worked, so the rest is installed: $2" >>"$0.failures"
    fi
}

# EXACT NEAREST NOTE
set_up_release() {
    attempt "$1" && return
    if attempt "$2"; then echo "$3" >>"$0.notes"; else report_failure "$2"; fi
}

