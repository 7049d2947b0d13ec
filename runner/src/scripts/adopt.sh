#!/bin/bash
# Runs at every start. Moves a fork's checkouts to its own branch, and has commits get the two trailers, where they are given.
branch=$1 trailers=(${2:+"$2"} ${3:+"$3"})

# The hook only calls a file that no checkpoint holds. So a fork links to itself, and a hook that leaves the session does nothing.
# shellcheck disable=SC2016 # It is the hook's text.
call='[ ! -f "${BERTH_SCRATCH:-/run/berth}/trailer" ] || bash "${BERTH_SCRATCH:-/run/berth}/trailer" "$1"'
for trailer in "${trailers[@]}"; do
    # shellcheck disable=SC2016 # The hook gives it $1.
    printf 'git interpret-trailers --in-place --no-divider --if-exists addIfDifferent --trailer %q "$1"\n' "$trailer"
done >"${0%/*}/trailer"

rename_branch() {
    local earlier
    read -r earlier <.git/berth-branch || return 0
    [[ $earlier != "$branch" ]] || return 0
    if git branch --move "$earlier" "$branch"; then
        git config --remove-section "branch.$branch" 2>/dev/null || true
    else
        echo "::notice The branch $earlier in $PWD could not be renamed. This session may push only $branch."
    fi
    echo "$branch" >.git/berth-branch
}

add_hook() {
    local hook first rest
    hook=$(git rev-parse --git-path hooks/prepare-commit-msg) || return 0
    # On a runner's host, a folder elsewhere is the operator's.
    [[ -z $BERTH_SCRATCH || $hook != /* || $hook == "$PWD"/* ]] || return 1
    if [[ ! -e $hook ]]; then
        mkdir -p "${hook%/*}" .git/info && printf '#!/bin/sh\n%s\n' "$call" >"$hook" && chmod +x "$hook" || return 1
        [[ $hook == .git/* || $hook == /* ]] || echo "/$hook" >>.git/info/exclude
        return
    fi
    { read -r first && IFS= read -r -d '' rest; } <"$hook"
    [[ $rest != *"$call"* ]] || return 0
    [[ $first =~ ^#!.*[/\ ](ba|da)?sh ]] && ! git ls-files --error-unmatch "$hook" &>/dev/null &&
        printf '%s\n%s\n%s' "$first" "$call" "$rest" >"$hook"
}

for directory in "${@:4}"; do
    # The session may have removed it.
    [[ -f $directory/.git/berth-branch ]] || continue
    cd "$directory" || exit
    rename_branch
    ((${#trailers[@]} == 0)) || add_hook ||
        echo "::notice Commits in $directory get no trailer, because it has a prepare-commit-msg hook of its own."
done
