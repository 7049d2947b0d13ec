#!/bin/bash
# Checks out one repository, inside the sandbox, on the session's branch at the remote's tip.
# MODE is "clone", or "update" for the checkout in a snapshot. If an update fails, berth builds a new snapshot.
# The result is a digest of the cache key files as committed, so a setup script's edits to them change nothing.
mode=$1 url=$2 directory=$3 ref=$4 branch=$5
key_files=("${@:6}")
depth=50

# Messages are matched below, and a repository's hooks are no part of berth's own work.
export LC_ALL=C
git() {
    command git -c core.hooksPath=/dev/null -c maintenance.auto=false -c gc.auto=0 -c advice.detachedHead=false "$@"
}

fail() {
    echo "$1"
    exit 1
}

# Runs a git command that contacts the remote, and says what to do if that refuses.
contact() {
    said=$("$@" 2>&1) && return
    case $said in
    *"could not read Username"* | *"Authentication failed"* | *"not found"* | *"error: 40"[134]*)
        local host=${url#*://}
        said+=$'\n'"The clone was refused. Check the URL; for a private repository, store a token: berth git connect ${host%%/*}"
        ;;
    esac
    return 1
}

# Sets tip from FETCH_HEAD, and gives the ref its local name.
take_fetched() {
    tip=$(git rev-parse 'FETCH_HEAD^{commit}')
    local object description
    IFS=$'\t' read -r object description <.git/FETCH_HEAD
    case $description in
    "tag '"*) git update-ref "refs/tags/${ref#refs/tags/}" "$object" ;;
    "branch '"*) base=${ref#refs/heads/} ;;
    esac
}

clone_default_branch() {
    contact git clone --quiet --no-checkout --depth "$depth" -- "$url" . || fail "$said"
    default_branch=$(git symbolic-ref --quiet --short HEAD || true)
    git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    if ! tip=$(git rev-parse --verify --quiet HEAD); then
        [[ -z $(git ls-remote --heads origin) ]] || fail "The repository has no default branch. Name one with --ref."
    fi
}

clone_ref() {
    git init --quiet
    git remote add origin "$url"
    if contact git fetch --quiet --depth "$depth" origin "$ref"; then
        take_fetched
    elif [[ $said != *"couldn't find remote ref"* && $said != *"not our ref"* && $said != *"unadvertised object"* ]]; then
        fail "$said"
    # A short commit id can be looked up only in the whole history.
    elif [[ $ref =~ ^[0-9a-fA-F]{4,64}$ ]] && git fetch --quiet --tags origin && tip=$(git rev-parse --verify --quiet "$ref^{commit}"); then
        git config berth.commit "$tip"
    else
        fail "There is no branch, tag or commit named $ref."
    fi
}

update() {
    if [[ -n $ref ]]; then
        git fetch --quiet origin "$(git config berth.commit || echo "$ref")"
        take_fetched
    else
        base=$(git symbolic-ref refs/remotes/origin/HEAD)
        base=${base#refs/remotes/origin/}
        git fetch --quiet origin "+refs/heads/$base:refs/remotes/origin/$base" HEAD
        local default
        { read -r tip _ && read -r default _; } <.git/FETCH_HEAD
        [[ $tip == "$default" ]] || fail "The default branch is no longer $base."
    fi
}

update_submodules() {
    [[ -f .gitmodules ]] || return 0
    local entry path
    git submodule --quiet sync --recursive
    while IFS= read -r -d '' entry; do
        path=${entry#*$'\n'}
        git submodule --quiet update --init --recursive -- "$path" ||
            echo "::notice The submodule $path of $url could not be fetched. If it is private, attach it with another --repo."
    done < <(git config --null --file .gitmodules --get-regexp '^submodule\..*\.path$')
}

type -P git >/dev/null || fail "The image has no git."
mkdir -p "$directory"
cd "$directory" || exit
tip='' base='' earlier='' default_branch=''
if [[ $mode == update ]]; then
    [[ -d .git ]] || fail "The snapshot has no checkout."
    read -r earlier <.git/berth-branch
    update
elif [[ -n $ref ]]; then
    clone_ref
else
    clone_default_branch
fi

if [[ -z $tip ]]; then
    git symbolic-ref HEAD "refs/heads/$branch"
elif [[ $mode == update && $(git rev-parse HEAD) == "$tip" ]]; then
    git update-ref "refs/heads/$branch" "$tip"
    git symbolic-ref HEAD "refs/heads/$branch"
else
    # In an update, this refuses to overwrite what the setup script changed.
    git checkout --quiet --no-track -B "$branch" "$tip"
    update_submodules
fi
echo "$branch" >.git/berth-branch
# The session's work is what follows this commit, and is proposed for this branch.
echo "$tip" >.git/berth-start
echo "${base:-$default_branch}" >.git/berth-base
{
    [[ -z $base ]] || echo "update refs/heads/$base $tip"
    [[ -z $earlier || $earlier == "$branch" || $earlier == "$base" ]] || echo "delete refs/heads/$earlier"
} | git update-ref --stdin

if [[ -n $tip && ${#key_files[@]} -gt 0 ]]; then
    listing=$(git diff-tree -r "$(git hash-object -t tree /dev/null)" HEAD -- "${key_files[@]}")
    [[ -z $listing ]] || echo "::result $(git hash-object --stdin <<<"$listing")"
fi
