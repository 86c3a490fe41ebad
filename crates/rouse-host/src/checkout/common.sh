# This begins both scripts. They run inside the sandbox, in a folder that an agent may have written.
set -eu
export GIT_CONFIG_GLOBAL=/dev/null LC_ALL=C

git() {
    command git -c core.hooksPath=/dev/null -c protocol.version=2 -c maintenance.auto=false "$@"
}

# A configuration can name programs, and a run that was killed leaves locks.
rm -f .git/config .git/*.lock .git/refs/*/*.lock .git/refs/*/*/*.lock
git init --quiet --template=
git config user.name Rouse
git config user.email rouse@localhost

# Commits all that is not committed, with the message $1. This also ends a merge.
commit_all() {
    git add --all
    if ! git diff --cached --quiet || [ -f .git/MERGE_HEAD ]; then
        git commit --quiet --message "$1"
    fi
}
