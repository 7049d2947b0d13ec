#!/bin/bash
# Pushes the session's branch from each checkout in which it has a commit of its own.
branch=$1
status=0
for directory in "${@:2}"; do
    [[ -f $directory/.git/berth-start ]] || continue
    cd "$directory" || exit
    read -r start <.git/berth-start
    tip=$(git rev-parse --verify --quiet "refs/heads/$branch") || continue
    [[ $tip == "$start" ]] ||
        GIT_TERMINAL_PROMPT=0 git -c core.hooksPath=/dev/null push --quiet origin "$tip:refs/heads/$branch" || status=$?
done
exit "$status"
