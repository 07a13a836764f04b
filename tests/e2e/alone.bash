# shellcheck shell=bash
# The start of every script that alone.py runs.
set -e -o pipefail
ip link set lo up
printf '%s\n' fail-with-body silent show-error 'noproxy *' >.curlrc
export CURL_HOME=$PWD

patiently() {
    local deadline=$((SECONDS + PATIENCE))
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || return 1
        sleep 0.1
    done
}

await_agent() {
    patiently curl localhost:7426/healthz &>/dev/null
}

# await_sleep PID NAME: until that job has become the program, and is past its start.
await_sleep() {
    patiently grep -qF "($2) S" "/proc/$1/stat"
}
