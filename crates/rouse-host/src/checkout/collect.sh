# Commits the agent's work, with the message on stdin. If it has made commits, this prints a line with
# the newest, a line with the changed files, and a bundle in base64 unless it exceeds `most` bytes.
start=$1 most=$2

commit_all "$(cat)"
if git rev-parse --quiet --verify refs/rouse/conflicted >/dev/null; then
    if git diff --no-ext-diff "$start" HEAD | grep -q '^+<<<<<<< '; then
        echo "the agent has left a conflict unresolved" >&2
        exit 1
    fi
    git update-ref -d refs/rouse/conflicted
fi

set -- HEAD --not "$start" --remotes=origin
newest=$(git rev-list --max-count=1 "$@")
[ -n "$newest" ] || exit 0
git rev-parse HEAD
printf '%.2000s\n' "$(git diff --name-only "$start" HEAD | tr '\n' ' ')"
git bundle create --quiet .git/rouse.bundle "$@"
[ $(($(wc -c <.git/rouse.bundle))) -gt "$most" ] || base64 <.git/rouse.bundle
rm .git/rouse.bundle
