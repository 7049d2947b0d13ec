#!/bin/bash
# Runs at every start. Moves a fork's checkouts to its own branch, and has commits link to the session at URL, if one is given.
branch=$1 url=$2 trailer=$3

# The hook only calls this file, which is in memory. So a fork links to itself, and a hook that leaves the sandbox does nothing.
call="[ ! -f $trailer ] || bash $trailer \"\$1\""
# shellcheck disable=SC2016 # The hook gives it $1.
[[ -z $url ]] || printf 'git interpret-trailers --in-place --no-divider --if-exists doNothing --trailer %q "$1"\n' \
    "Claude-Session: $url" >"$trailer"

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
    [[ -z $url ]] || add_hook ||
        echo "::notice Commits in $directory get no link to the session, because it has a prepare-commit-msg hook of its own."
done
