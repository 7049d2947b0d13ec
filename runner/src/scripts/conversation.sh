#!/bin/bash
# Writes Claude Code's transcript to stdout, as a tar. git is the one archiver that every image has.
projects=$1 uuid=$2

# In memory, so that no checkpoint holds it.
GIT_DIR=$(mktemp -d /dev/shm/berth.XXXXXX)
export GIT_DIR
trap 'rm -rf "$GIT_DIR"' EXIT
git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.autocrlf=false "$@"
}

shopt -s nullglob
# A session that has moved to another path may have left an older one behind.
transcript=''
for other in "$projects"/*/"$uuid.jsonl"; do
    [[ $transcript -nt $other ]] || transcript=$other
done
git init --quiet --bare
if [[ -n $transcript ]]; then
    cd "${transcript%/*}" || exit
    git --work-tree=. add --force -- "$uuid"*
fi
git archive --format=tar "$(git write-tree)"
