#!/bin/bash
# Makes the current folder a checkout of an uploaded bundle, with its last commit as uncommitted work.
bundle=$1 branch=$2 head=$3
shallow=("${@:4}")

git init --quiet --object-format="$( ((${#head} == 64)) && echo sha256 || echo sha1)"
((${#shallow[@]} == 0)) || printf '%s\n' "${shallow[@]}" >.git/shallow
listing=$(git bundle unbundle "$bundle")
rm "$bundle"

git symbolic-ref HEAD "refs/heads/$branch"
git update-ref HEAD "$head"
git read-tree -u --reset "${listing%% *}"
# Files that are new stay known to git, as they were on the user's machine.
git reset --quiet --intent-to-add
echo "$branch" >.git/berth-branch
echo "$head" >.git/berth-start
: >.git/berth-base
