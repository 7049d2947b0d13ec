#!/bin/bash
# Checks out one repository with all its branches and tags, on the session's branch at the remote's tip. MODE is one of:
#   clone
#   update   for the checkout in a snapshot. If that fails, berth builds a new snapshot
#   reuse    for a clone of any shape that may be on the host. Its changes to tracked files are discarded
#   hooked   for a tree that the operator's hook has checked out
# The result is a digest of the cache key files as committed, so a setup script's edits to them change nothing.
mode=$1 url=$2 directory=$3 ref=$4 branch=$5 depth=$6 advice=$7 deciding=$8
key_files=("${@:9}")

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
        said+=$'\n'"The clone was refused. Check the URL. If the repository is private, or its token is wrong or expired, $advice"
        ;;
    esac
    return 1
}

# Brings every branch and tag up to date. A clone of limited depth gets only the tags that are in it.
fetch_all() {
    local flags=(--depth "$depth") refspecs=('+refs/heads/*:refs/remotes/origin/*') tag
    if [[ $mode == reuse && -f .git/shallow ]]; then
        # The operator may have chosen its depth.
        flags=()
    elif [[ -z $depth ]]; then
        flags=() refspecs+=('+refs/tags/*:refs/tags/*')
        [[ ! -f .git/shallow ]] || flags=(--unshallow)
        # The tags that the setup script made are not the remote's to remove.
        [[ ! -f .git/berth-tags ]] || while read -r tag; do
            refspecs+=("^refs/tags/$tag")
        done < <(git tag --list | grep -vxFf .git/berth-tags)
    fi
    contact git fetch --quiet --prune --no-recurse-submodules "${flags[@]}" origin "$@" "${refspecs[@]}" || fail "$said"
}

commit_of() {
    git rev-parse --verify --quiet "$1^{commit}"
}

# Sets tip to the commit that the session starts at, and base to its branch, if it has one.
resolve_ref() {
    local name=${ref:-refs/heads/$default_branch}
    if [[ $name != refs/heads/* ]] && tip=$(commit_of "refs/tags/${name#refs/tags/}"); then
        return
    elif [[ $name != HEAD ]] && tip=$(commit_of "refs/remotes/origin/${name#refs/heads/}"); then
        base=${name#refs/heads/}
    elif [[ -z $ref ]]; then
        [[ -z $(git for-each-ref --count=1 refs/remotes) ]] || fail "The repository has no default branch. Name one with --ref."
    elif [[ $ref =~ ^[0-9a-fA-F]{4,64}$ ]] && tip=$(commit_of "$ref"); then
        return
    # Such as a pull request's head, or a commit that is on no branch.
    elif contact git fetch --quiet ${depth:+--depth "$depth"} origin "$ref"; then
        tip=$(commit_of FETCH_HEAD)
        [[ $(<.git/FETCH_HEAD) != *$'\t'"tag '"* ]] || git update-ref "refs/tags/${ref#refs/tags/}" FETCH_HEAD
    elif [[ $said != *"couldn't find remote ref"* && $said != *"not our ref"* && $said != *"unadvertised object"* ]]; then
        fail "$said"
    # A short commit id can be looked up only in the whole history.
    elif [[ ! -f .git/shallow || ! $ref =~ ^[0-9a-fA-F]+$ ]] || ! git fetch --quiet --unshallow origin || ! tip=$(commit_of "$ref"); then
        fail "There is no branch, tag or commit named $ref."
    fi
}

clone() {
    contact git clone --quiet --no-checkout ${depth:+--depth "$depth" --no-single-branch} -- "$url" . || fail "$said"
    default_branch=$(git symbolic-ref --quiet --short HEAD || true)
    git tag --list >.git/berth-tags
}

reuse() {
    # It keeps the depth that it has.
    depth='' discard=--force
    git config --replace-all remote.origin.url "$url"
    git config --replace-all remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    [[ ! -f .git/berth-branch ]] || read -r earlier <.git/berth-branch
    rm -f .git/berth-tags
    fetch_all
    contact git ls-remote --symref origin HEAD || fail "$said"
    [[ $said =~ ref:\ refs/heads/([^[:space:]]+) ]] || return 0
    default_branch=${BASH_REMATCH[1]}
    git symbolic-ref refs/remotes/origin/HEAD "refs/remotes/origin/$default_branch"
}

update() {
    # The bundle has every certificate, and GnuTLS takes longer to read them again from their folder than git takes to fetch.
    local -x GIT_SSL_CAPATH=${0%/*}/empty
    mkdir -p "$GIT_SSL_CAPATH"
    default_branch=$(git symbolic-ref --quiet refs/remotes/origin/HEAD || true)
    default_branch=${default_branch#refs/remotes/origin/}
    if [[ -n $ref && -z $default_branch ]]; then
        fetch_all
        return
    fi
    # The first line is for the first ref that is named.
    local remote_head
    fetch_all HEAD
    read -r remote_head _ <.git/FETCH_HEAD
    [[ $remote_head == "$(commit_of origin/HEAD)" ]] || fail "The default branch is no longer $default_branch."
}

# A fresh start would run setup on the new files, so a snapshot serves only if setup has not written to those.
require_setup_is_current() {
    local changed=${0%/*}/changed
    git diff-tree -r --name-only -z HEAD "$tip" >"$changed"
    ! grep -qzxF .gitmodules "$changed" || fail "New commits change the submodules."
    if [[ -n $deciding ]]; then
        local names
        read -ra names <<<"$deciding"
        git diff-tree -r --quiet HEAD "$tip" -- "${names[@]/#/:(glob)}" "${names[@]/#/:(glob)*/}" "${names[@]/#/:(glob)*/*/}" ||
            fail "New commits change a file that decides what is installed."
    fi
    [[ -s .git/info/attributes ]] || return 0
    [[ $(git check-attr --stdin -z filter <"$changed" | tr '\0' ' ') != *' filter berth '* ]] ||
        fail "New commits change a file that setup edited."
}

update_submodules() {
    [[ -f .gitmodules ]] || return 0
    local entry path
    git submodule --quiet sync --recursive
    while IFS= read -r -d '' entry; do
        path=${entry#*$'\n'}
        git submodule --quiet update --init --recursive -- "$path" ||
            echo "::notice The submodule $path of $url could not be fetched. Attach it with another --repo, or if it is public, allow its host."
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
else
    clone
fi
[[ $mode == hooked ]] || resolve_ref

if [[ -z $tip || $mode == hooked ]]; then
    git symbolic-ref HEAD "refs/heads/$branch"
elif [[ $mode == update && $(git rev-parse HEAD) == "$tip" ]]; then
    git update-ref "refs/heads/$branch" "$tip"
    git symbolic-ref HEAD "refs/heads/$branch"
else
    [[ $mode != update ]] || require_setup_is_current
    # In an update, this refuses to overwrite what the setup script wrote.
    git checkout --quiet "${discard:---no-overwrite-ignore}" --no-track -B "$branch" "$tip"
    update_submodules
fi
echo "$branch" >.git/berth-branch
# The session's work is what follows this commit, and is proposed for this branch.
echo "$tip" >.git/berth-start
echo "${base:-$default_branch}" >.git/berth-base
if [[ $mode != hooked && -n $tip ]]; then
    # As in a clone, the default branch and the one that was asked for are local branches too.
    {
        [[ -z $base ]] || echo "update refs/heads/$base $tip"
        if [[ $default_branch != "$base" ]] && other=$(commit_of "refs/remotes/origin/$default_branch"); then
            echo "update refs/heads/$default_branch $other"
        fi
        [[ -z $earlier || " $branch $base $default_branch " == *" $earlier "* ]] || echo "delete refs/heads/$earlier"
    } | git update-ref --stdin
    if [[ -n $base && $mode != update ]]; then
        git config "branch.$base.remote" origin
        git config "branch.$base.merge" "refs/heads/$base"
    fi
fi

if [[ -n $tip && ${#key_files[@]} -gt 0 ]]; then
    listing=$(git diff-tree -r "$(git hash-object -t tree /dev/null)" HEAD -- "${key_files[@]}")
    [[ -z $listing ]] || echo "::result $(git hash-object --stdin <<<"$listing")"
fi
