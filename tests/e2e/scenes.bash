# shellcheck shell=bash
# What the manual's examples take for granted, and how test_examples.py takes a step.
mount -t tmpfs tmpfs /run
echo '127.0.0.1 localhost host' >hosts
mount --bind hosts /etc/hosts

script() {
    printf '#!/bin/sh\n%s\n' "$2" >"$1"
    chmod +x "$1"
}

mkdir bin unstripped
cp build/programs/example_server server
script bench.sh 'exec ./server 30'
script bin/sudo 'exec "$@"'
script bin/nginx "exec /usr/sbin/nginx -p $PWD -c nginx.conf -e stderr"
printf 'all:\n\t./bench.sh\n' >Makefile
{
    echo 'pid /run/nginx.pid; worker_processes 2; events {} http { access_log off;'
    printf '%s_temp_path /run;\n' client_body proxy fastcgi uwsgi scgi
    echo 'server { listen 8080; } }'
} >nginx.conf
export LD_LIBRARY_PATH=$PWD/build PATH=$PWD/bin:$PWD/build:$PATH

# Stands for the process and thread IDs in the examples.
some_pid() {
    echo "${subject:-$(ptagent ps --json | jq '.agents[-1].pid')}"
}

nothing() {
    :
}

unprofiled() {
    nginx
    patiently test -s /run/nginx.pid
    ./server &
    subject=$!
    await_sleep $! server
}

contained() {
    unshare --net sh -c 'ip link set lo up && exec ./server' &
    subject=$!
    await_sleep $! server
}

profiled() {
    LD_PRELOAD=libptagent.so ./server &
    await_agent
}

modelled() {
    ptmodel ./server &
    subject=$!
    patiently sh -c 'curl localhost:7426/trace | grep -qw call' 2>/dev/null
}

profiles() {
    strip -o stripped server
    objcopy --only-keep-debug server server.debug
    ptagent run -o stripped.pb.gz -- ./stripped 100
    for name in old new cpu; do
        cp stripped.pb.gz "$name.pb.gz"
    done
}

recording() {
    ptmodel --record perf.data ./server 3
}

archive() {
    tar -cf big.tar nginx.conf
}

attempt() {
    eval "$2" >"output.$1" 2>&1 </dev/null
    local status=$?
    # A writer may outlast `head`.
    [ $status = 0 ] || [ $status = 141 ]
}

# step NUMBER COMMAND. A reader is slower than a script, so a client may try again, and an agent
# that goes to the background is waited for.
step() {
    set +e
    case $2 in
    *ptagent*\& | *ptmodel*\&) attempt "$@" && await_agent ;;
    'ptagent ps') await_agent && attempt "$@" ;;
    curl* | redis-cli*) patiently attempt "$@" ;;
    *) attempt "$@" ;;
    esac || { echo "Failed: $2" && cat "output.$1" && exit 1; }
}
