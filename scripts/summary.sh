#!/bin/bash
# Sourced by scripts/test: the summary at the end of a run, which must be enough when only the last lines are kept.

# Prints each failed test in a log of `cargo test`, with the place and the message of its panic: LOG
print_failures() {
    awk '
        # A long message keeps its start, and its end, where assert_eq! puts the two values.
        function print_message(message,    lines, count, at) {
            count = split(message, lines, "\n") - 1
            for (at = 1; at <= count; at++) {
                if (at <= 8 || at > count - 5) print "    " substr(lines[at], 1, 400)
                else if (at == 9) print "    ..."
            }
        }
        /^failures:$/ { in_list = 1; test = ""; next }
        in_list && /^    [^ ]/ { name = substr($0, 5); if (!(name in failed)) order[failed[name] = ++count] = name; next }
        /^---- .* stdout ----$/ { in_list = 0; test = substr($0, 6, length($0) - 17); next }
        /^thread .* panicked at / {
            split($0, quoted, "\047")
            test = quoted[2]
            sub(/^.* panicked at (cli\/\.\.\/)?/, "at ")
            message[test] = ""
        }
        /^(note: run with|stack backtrace:|test |running [0-9])/ { test = "" }
        /./ { in_list = 0; if (test != "") message[test] = message[test] $0 "\n" }
        # A crash or a compiler error has no test to its name.
        /^error(\[E[0-9]+\])?: |^  process didn.t exit successfully.*signal/ && !/^error: (test failed|[0-9]+ targets? failed)/ {
            errors = errors $0 "\n"
        }
        END {
            for (at = 1; at <= count; at++) {
                print "FAILED " order[at]
                print_message(message[order[at]])
            }
            if (errors != "") print_message(errors)
        }
    ' "$1"
}

# Prints the tests that could not run, grouped by the need that is missing: REPORT_FOLDER
print_skipped() {
    local need tests
    cut -d' ' -f1 "$1/skipped" | sort -u | while read -r need; do
        mapfile -t tests < <(sed -n "s/^$need //p" "$1/skipped" | sort -u)
        echo "NOT RUN: ${#tests[@]} test(s) that need $need: $(<"$1/missing/$need")"
        printf '    %s\n' "${tests[@]:0:12}"
        ((${#tests[@]} <= 12)) || echo "    and $((${#tests[@]} - 12)) more"
    done
}
