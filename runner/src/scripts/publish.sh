#!/bin/bash
# Commits what is uncommitted in the current folder, pushes it, and prints the branch that it should be proposed for.
# With nothing to propose, it prints nothing.
branch=$1 title=$2

read -r start <.git/berth-start
read -r base <.git/berth-base || true
{
    git add --all
    git diff --cached --quiet || git commit --quiet --message "$title"
    [[ $(git rev-parse --verify --quiet HEAD) != "$start" || $base == "$branch" ]] || exit 0
    git push --quiet origin "HEAD:refs/heads/$branch"
} >&2

if [[ -z $base || $base == "$branch" ]]; then
    listing=$(git ls-remote --symref origin HEAD)
    read -r _ base _ <<<"$listing"
fi
echo "${base#refs/heads/}"
