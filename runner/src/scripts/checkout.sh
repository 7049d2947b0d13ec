#!/bin/bash
# Checks out one repository, on the session's branch at the remote's tip. MODE is one of:
#   clone
#   update   for the checkout in a snapshot. If that fails, berth builds a new snapshot
#   reuse    for a clone of any shape that may be on the host. Its changes to tracked files are discarded
#   hooked   for a tree that the operator's hook has checked out
# The result is a digest of the cache key files as committed, so a setup script's edits to them change nothing.
mode=$1 url=$2 directory=$3 ref=$4 branch=$5 depth=$6 advice=$7
key_files=("${@:8}")

# Messages are matched below, and a repository's hooks are no part of berth's own work.
export LC_ALL=C
# Nobody is there to answer a prompt, or to notice a transfer that has stalled.
export GIT_TERMINAL_PROMPT=0 GCM_INTERACTIVE=never GIT_HTTP_LOW_SPEED_LIMIT=1 GIT_HTTP_LOW_SPEED_TIME=120
[[ -n $GIT_SSH ]] || export GIT_SSH_COMMAND="${GIT_SSH_COMMAND:-$(command git config core.sshCommand || echo ssh)} -o BatchMode=yes"
git() {
    command git -c core.askPass= -c core.fsmonitor=false -c core.hooksPath=/dev/null -c maintenance.auto=false -c gc.auto=0 -c advice.detachedHead=false "$@"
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
        said+=$'\n'"The clone was refused. Check the URL; for a private repository, $advice"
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
    contact git clone --quiet --no-checkout ${depth:+--depth "$depth"} -- "$url" . || fail "$said"
    default_branch=$(git symbolic-ref --quiet --short HEAD || true)
    git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    if ! tip=$(git rev-parse --verify --quiet HEAD); then
        [[ -z $(git ls-remote --heads origin) ]] || fail "The repository has no default branch. Name one with --ref."
    fi
}

fetch_ref() {
    if contact git fetch --quiet ${depth:+--depth "$depth"} origin "$ref"; then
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

reuse() {
    # It keeps the depth that it has.
    depth='' discard=--force
    git config --replace-all remote.origin.url "$url"
    git config --unset berth.commit || true
    [[ ! -f .git/berth-branch ]] || read -r earlier <.git/berth-branch
    if [[ -z $ref ]]; then
        contact git ls-remote --symref origin HEAD || fail "$said"
        [[ $said =~ ref:\ (refs/heads/[^[:space:]]+) ]] || fail "The repository has no default branch. Name one with --ref."
        ref=${BASH_REMATCH[1]}
    fi
    fetch_ref
}

update() {
    # The bundle has every certificate, and GnuTLS takes longer to read them again from their folder than git takes to fetch.
    local -x GIT_SSL_CAPATH=${0%/*}/empty
    mkdir -p "$GIT_SSL_CAPATH"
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

type -P git >/dev/null || fail "git is not installed."
mkdir -p "$directory"
cd "$directory" || exit
tip='' base='' earlier='' default_branch='' discard=''
if [[ $mode == update ]]; then
    [[ -d .git ]] || fail "The snapshot has no checkout."
    read -r earlier <.git/berth-branch
    update
elif [[ $mode == hooked ]]; then
    tip=$(git rev-parse --verify --quiet HEAD || true)
    default_branch=$(git symbolic-ref --quiet --short HEAD || true)
    git checkout --quiet --no-track -B "$branch"
    # A linked work tree has no folder to keep notes in.
    [[ -d .git ]] || exit 0
elif [[ $mode == reuse && -d .git ]]; then
    reuse
elif [[ -n $ref ]]; then
    git init --quiet
    git remote add origin "$url"
    fetch_ref
else
    clone_default_branch
fi

if [[ -z $tip || $mode == hooked ]]; then
    git symbolic-ref HEAD "refs/heads/$branch"
elif [[ $mode == update && $(git rev-parse HEAD) == "$tip" ]]; then
    git update-ref "refs/heads/$branch" "$tip"
    git symbolic-ref HEAD "refs/heads/$branch"
else
    # In an update, this refuses to overwrite what the setup script changed.
    git checkout --quiet $discard --no-track -B "$branch" "$tip"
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
