#!/bin/bash
# Writes an agent's own record of its conversation to stdout, as a tar: what is in the folder and has
# a name that starts with the prefix. git is the one archiver that every image has.
folder=$1 prefix=$2 layout=${3-}

# In memory, so that no checkpoint holds it.
GIT_DIR=$(mktemp -d /dev/shm/berth.XXXXXX)
export GIT_DIR
trap 'rm -rf "$GIT_DIR"' EXIT
git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.autocrlf=false "$@"
}

shopt -s nullglob
if [[ $layout == in-projects ]]; then
    # A session that has moved to another path may have left an older one behind.
    transcript=''
    for other in "$folder"/*/"$prefix.jsonl"; do
        [[ $transcript -nt $other ]] || transcript=$other
    done
    folder=${transcript%/*}
fi
git init --quiet --bare
if [[ -d $folder ]]; then
    cd "$folder" || exit
    files=("$prefix"*)
    ((${#files[@]} == 0)) || git --work-tree=. add --force -- "${files[@]}"
fi
git archive --format=tar "$(git write-tree)"
