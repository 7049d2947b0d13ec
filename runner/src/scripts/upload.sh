#!/bin/bash
# Makes the current folder a checkout of an uploaded bundle, with its last commit as uncommitted work.
bundle=$1 branch=$2 head=$3
shallow=("${@:4}")

git init --quiet --object-format="$( ((${#head} == 64)) && echo sha256 || echo sha1)"
((${#shallow[@]} == 0)) || printf '%s\n' "${shallow[@]}" >.git/shallow
listing=$(git bundle unbundle "$bundle")
rm "$bundle"

# The first ref is the uncommitted work, and the user's branches and tags follow.
work=${listing%% *}
while read -r id name; do
    [[ $name == refs/heads/* || $name == refs/tags/* ]] || continue
    [[ refs/heads/$branch == "$name"/* ]] || echo "update $name $id"
    # These commits are the user's own, and no part of the session's work.
    echo "update refs/berth/uploaded/${name#refs/} $id"
done <<<"$listing" | git update-ref --stdin
git update-ref refs/berth/uploaded/work "$work"

git symbolic-ref HEAD "refs/heads/$branch"
git update-ref HEAD "$head"
git read-tree -u --reset "$work"
# Files that are new stay known to git, as they were on the user's machine.
git reset --quiet --intent-to-add
echo "$branch" >.git/berth-branch
echo "$head" >.git/berth-start
: >.git/berth-base
echo "$work" >.git/berth-upload
