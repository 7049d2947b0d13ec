#!/bin/bash
# Writes to stdout what a session has done, and changes nothing in its checkouts.
#   diff DIRECTORY...   bundle DIRECTORY REF   conversation PROJECTS UUID
kind=$1
shift

# In memory, so that no checkpoint holds it.
scratch=$(mktemp -d /dev/shm/berth.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c commit.gpgSign=false \
        -c filter.lfs.process= -c filter.lfs.clean= -c filter.lfs.required=false "$@"
}

# Enters a checkout. Sets start to the commit that the session began at, and tree to all that git does not ignore.
take_stock() {
    if [[ ! -f $1/.git/berth-start ]]; then
        echo "the session's checkout in $1 is gone" >&2
        exit 1
    fi
    cd "$1" || exit
    read -r start <.git/berth-start
    export GIT_INDEX_FILE=$scratch/index GIT_OBJECT_DIRECTORY=$scratch/objects GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/.git/objects
    rm -rf "${scratch:?}"/* && mkdir "$GIT_OBJECT_DIRECTORY"
    [[ ! -f .git/index ]] || cp -p .git/index "$GIT_INDEX_FILE"
    # A nested repository with no commit cannot be added, and must not hide the rest.
    git add --all --ignore-errors >&2 || [[ $? == 1 ]]
    tree=$(git write-tree)
}

case $kind in
diff)
    for directory in "$@"; do
        # A checkout hook may have failed for any but the first.
        [[ $directory == "$1" || -e $directory/.git ]] || continue
        take_stock "$directory"
        # What the session has merged from its base branch is no work of its own.
        read -r base <.git/berth-base || true
        read -r branch <.git/berth-branch
        if [[ $base != "$branch" ]] && merged=$(git merge-base HEAD "refs/remotes/origin/$base" 2>/dev/null) &&
            git merge-base --is-ancestor "$start" "$merged" 2>/dev/null; then
            start=$merged
        fi
        prefix=''
        (($# == 1)) || prefix=${directory#"${directory%/*/*}"/}/
        git diff-tree --patch --binary --find-renames --src-prefix="a/$prefix" --dst-prefix="b/$prefix" \
            "${start:-$(git hash-object -t tree /dev/null)}" "$tree"
    done
    ;;
bundle)
    take_stock "$1"
    head=$(git rev-parse --verify --quiet HEAD) || {
        echo "the session's branch has no commit" >&2
        exit 1
    }
    work=$(git commit-tree -m 'Uncommitted work' -p "$head" "$tree")
    # `git bundle` would need a ref in the checkout.
    printf '# v3 git bundle\n@object-format=%s\n%s%s %s\n\n' "$(git rev-parse --show-object-format)" "${start:+-$start$'\n'}" "$work" "$2"
    printf '%s\n' "$work" ${start:+"^$start"} | git pack-objects --quiet --revs --thin --stdout
    ;;
conversation)
    # git is the one archiver that every image has.
    shopt -s nullglob
    # A session that has moved to another path may have left an older one behind.
    transcript=''
    for other in "$1"/*/"$2.jsonl"; do
        [[ $transcript -nt $other ]] || transcript=$other
    done
    git init --quiet --bare "$scratch"
    export GIT_DIR=$scratch
    if [[ -n $transcript ]]; then
        cd "${transcript%/*}" || exit
        git --work-tree=. -c core.autocrlf=false add --force -- "$2"*
    fi
    git archive --format=tar "$(git write-tree)"
    ;;
esac
