# shellcheck shell=bash
# Builds, starts and stops the stock peers. Source it from a script that runs under `set -euo pipefail`:
#
#   install_tools; build_go; build_kafka; build_inlong    these download, so they come first
#   isolated COMMAND...                                   runs it where only loopback exists
#   open_scratch; start_kafka; ...                        in that command
#
# Ports are fixed, since the namespace is ours alone.

INTEROP=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-$INTEROP/../target}")
PEERS=$TARGET/interop
BROKERS=127.0.0.1:9092
MANAGER=127.0.0.1:8083
DATAPROXY=127.0.0.1:46801
# Tests want a JVM that starts quickly. The benchmarks set their own options.
JVM=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)
declare -A PID=()

fail() {
    echo "interop: $*" >&2
    exit 1
}

# Building

# As root on Debian it installs what is missing. Elsewhere it names it.
install_tools() {
    local pair missing=()
    for pair in go:golang mvn:maven javac:default-jdk-headless ip:iproute2 unshare:util-linux curl:curl \
        openssl:openssl pkg-config:pkg-config shellcheck:shellcheck; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
    ((${#missing[@]})) || return 0
    if ((EUID > 0)) || ! command -v apt-get >/dev/null; then fail "install these (Debian's names): ${missing[*]}"; fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

build_go() {
    [[ -z $(gofmt -l "$INTEROP/go") ]] || fail "run gofmt -w on interop/go"
    mkdir -p "$PEERS"
    (cd "$INTEROP/go" && go vet ./... && go build -o "$PEERS/" ./...)
}

build_kafka() {
    resolve kafka || fail "Maven could not fetch org.apache.kafka:kafka_2.13: see $PEERS/kafka.log"
    compile kafka
}

# Returns 1, with the reason in INLONG_MISSING, when the jars cannot be had.
find_inlong() {
    # shellcheck disable=SC2034 # for the caller
    INLONG_MISSING="Maven could not fetch org.apache.inlong:dataproxy-sdk and dataproxy-source, and INLONG_CLASSPATH is not set"
    [[ -n ${INLONG_CLASSPATH:-} ]] || resolve inlong
}

build_inlong() {
    find_inlong || fail "$INLONG_MISSING"
    compile inlong
}

resolve() { # PROFILE
    local file=$PEERS/$1.classpath
    [[ $file -nt $INTEROP/java/pom.xml ]] && return
    mkdir -p "$PEERS"
    mvn -B -f "$INTEROP/java/pom.xml" -P "$1" dependency:build-classpath -Dmdep.outputFile="$file" >"$PEERS/$1.log" &&
        touch "$file"
}

classpath() { # PROFILE
    if [[ $1 == inlong && -n ${INLONG_CLASSPATH:-} ]]; then
        echo "$PEERS/$1:$INLONG_CLASSPATH"
    else
        echo "$PEERS/$1:$(<"$PEERS/$1.classpath")"
    fi
}

compile() { # PROFILE
    mkdir -p "$PEERS/$1"
    # `path` and `classfile` report on the peers' jars, not on our code.
    javac -J-XX:TieredStopAtLevel=1 -Xlint:all,-path,-classfile -Werror -proc:none -encoding UTF-8 \
        -cp "$(classpath "$1")" -d "$PEERS/$1" "$INTEROP/java/$1"/*.java
}

# Isolation. InLong's Java code learns its own address by connecting a socket to a public one.

is_isolated() {
    [[ $(ip -brief link show up | cut -d' ' -f1) == lo ]]
}

isolated() { # COMMAND...
    local user=()
    ((EUID == 0)) || user=(--map-root-user)
    DP_ISOLATED=1 unshare --net "${user[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# Runs the script again under `isolated`, unless it is there already.
enter_namespace() { # SCRIPT ARGUMENT...
    [[ -n ${DP_ISOLATED:-} ]] && return
    isolated "$@"
    exit
}

require_isolation() {
    is_isolated || fail "peers run only where there is nothing but loopback: start them under \`isolated\`"
}

# Processes

# Moves to a new directory. On exit every process is stopped, and the directory goes unless the script failed.
open_scratch() {
    require_isolation
    SCRATCH=$(mktemp -d -t dp-interop.XXXXXX)
    trap close_scratch EXIT
    trap 'exit 1' INT TERM
    cd "$SCRATCH" || exit
}

close_scratch() {
    local status=$? name
    for name in "${!PID[@]}"; do stop "$name"; done
    if ((status == 0)); then
        rm -rf "$SCRATCH"
    else
        tail -n 15 "$SCRATCH"/*.log >&2 || true
        echo "interop: logs and data are kept in $SCRATCH" >&2
    fi
}

# Runs a program (not a shell function) in the background, in the directory NAME, logging to NAME.log.
start() { # NAME PROGRAM ARGUMENT...
    local name=$1
    shift
    mkdir -p "$SCRATCH/$name"
    (cd "$SCRATCH/$name" && exec "$@") >>"$SCRATCH/$name.log" 2>&1 &
    PID[$name]=$!
}

stop() { # NAME [SIGNAL]
    kill -s "${2:-KILL}" "${PID[$1]}" 2>/dev/null || true
    wait "${PID[$1]}" 2>/dev/null || true
    unset "PID[$1]"
}

# Waits for a started program to end by itself, with success.
finish() { # NAME
    local pid=${PID[$1]} status=0
    wait "$pid" || status=$?
    unset "PID[$1]"
    ((status == 0)) || fail "$1 ended with status $status"
}

wait_until() { # WHAT COMMAND...
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for $what"
        sleep 0.1
    done
}

is_listening() { # HOST:PORT
    [[ -n $(ss -Hltn "sport = :${1##*:}") ]]
}

wait_for_port() { # NAME HOST:PORT
    wait_until "$1 to listen on $2" is_up "$@"
}

is_up() {
    kill -0 "${PID[$1]}" 2>/dev/null || fail "$1 ended before it listened on $2"
    is_listening "$2"
}

peak_rss_bytes() { # NAME
    awk '/^VmHWM:/ { printf "%.0f\n", $2 * 1024 }' "/proc/${PID[$1]}/status"
}

# Peers

java_command() { # PROFILE; sets JAVA
    JAVA=(java "${JVM[@]}" -Dfile.encoding=UTF-8 -Djava.net.preferIPv4Stack=true -cp "$(classpath "$1")")
}

# After `stop kafka` it comes back with its topics. A file `kafka.properties` adds to its settings, and
# the user dp has the SCRAM password sesame.
start_kafka() {
    local settings=$SCRATCH/server.properties
    cp "$INTEROP/java/kafka/server.properties" "$settings"
    [[ ! -f $SCRATCH/kafka.properties ]] || cat "$SCRATCH/kafka.properties" >>"$settings"
    java_command kafka
    if [[ ! -d $SCRATCH/kafka/data ]]; then
        start kafka "${JAVA[@]}" kafka.tools.StorageTool format --cluster-id interop-cluster-000001 --config "$settings" \
            --add-scram 'SCRAM-SHA-512=[name=dp,password=sesame]'
        finish kafka
    fi
    start kafka "${JAVA[@]}" -Xmx512m kafka.Kafka "$settings"
    wait_for_port kafka "$BROKERS"
}

topic() { # create|values|dump ARGUMENT...; see Topic.java
    java_command kafka
    "${JAVA[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=error Topic "$BROKERS" "$@"
}

start_manager() { # FLAG...; see go/manager
    start manager "$PEERS/manager" -listen "$MANAGER" -kafka "$BROKERS" "$@"
    wait_for_port manager "$MANAGER"
}

# Needs the Manager, and 10 to 15 s to read its answer.
# `kafka` writes each of its groups to the topic of that name; `discard` only acknowledges.
start_dataproxy() { # kafka|discard
    require_isolation
    local home=$SCRATCH/dataproxy
    mkdir -p "$home"
    cp "$INTEROP"/dataproxy/*.properties "$home"
    cat "$INTEROP/dataproxy/source.conf" "$INTEROP/dataproxy/$1.conf" >"$home/proxy.conf"
    # It saves the Manager's answer here, and finds the file through the class path.
    touch "$home/metadata.json"
    : >"$home.log"
    java_command inlong
    JAVA[-1]=$home:${JAVA[-1]}
    start dataproxy "${JAVA[@]}" org.apache.inlong.dataproxy.node.Application -n proxy -f proxy.conf --no-reload-conf
    wait_for_port dataproxy "$DATAPROXY"
    wait_until "DataProxy to load its topics" grep -q "LOADED success" "$home.log"
    [[ $1 == discard ]] || wait_until "DataProxy's sink" grep -q "updated sink status" "$home.log"
}

go_sdk() { # see go/sdk
    require_isolation
    "$PEERS/sdk" "$@"
}

java_sdk() { # [-DSETTING=VALUE...] Sdk MODE FILE...; see Sdk.java
    require_isolation
    java_command inlong
    "${JAVA[@]}" -Dlog4j2.level=off "$@"
}

# Prints what InLong's reader finds in a topic, as lines of GROUP STREAM RECORD.
read_with_inlong() { # TOPIC
    topic dump "$1" | java_sdk ReadValues
}
