# A stand-in for an agent. It calls no model: it keeps its prompt, and fills in a sentence.
cat > prompt.txt
field() {
    sed -n "s/^ *\"$1\": \"\(.*\)\",\{0,1\}\$/\1/p" prompt.txt |
        sed 's/\\u0060/`/g; s/\\\(["\\]\)/\1/g'
}
printf '%s failed on %s, at "%s" by %s.\n' \
    "$(field workflow)" "$(field branch)" "$(field title)" "$(field actor)"
echo "I am only a script. A real agent would now read the logs and propose a fix."
