# shellcheck shell=bash
# What the suites share: a collector, records to send, and comparisons. It needs peers.sh and DP.

COLLECTOR=127.0.0.1:46801
COLLECTOR_HTTP=127.0.0.1:46802
ADMIN=127.0.0.1:46803

# After `stop NAME` it comes back with its data, which is in NAME/data.
serve() { # NAME FLAG...
    local name=$1
    shift
    start "$name" "$DP" serve --data data --http "$COLLECTOR_HTTP" --admin "$ADMIN" "$@"
    wait_for_port "$name" "$ADMIN"
}

send() { # ARGUMENT...
    "$DP" send --to "$COLLECTOR" "$@"
}

# Prints distinct records, with text that is not ASCII and characters that attributes and forms use.
numbered() { # COUNT [FIRST]
    seq -f 'record %07.0f 数据 a=b&c;d+e%%20 of a line that is long enough to be worth compressing' \
        "${2:-1}" "$((${2:-1} + $1 - 1))"
}

# Prints a file as `read_with_inlong` would, once for each stream.
expected_of() { # FILE GROUP STREAM...
    local file=$1 group=$2 stream
    for stream in "${@:3}"; do sed "s/^/$group $stream /" "$file"; done
}

# Prints the value of one of the collector's metrics.
metric() { # NAME
    curl -fsS --noproxy '*' "http://$ADMIN/metrics" | awk -v name="$1" '$1 == name { print $2 }'
}

metric_reaches() { # NAME VALUE
    (($(metric "$1") >= $2))
}

# Stops a collector in good order, which forwards what it has.
drain() { # NAME
    kill -s TERM "${PID[$1]}"
    finish "$1"
}

passed() { # TEXT
    echo "ok: $*"
}

# Each line exactly as often as expected, in any order.
same_lines() { # WHAT EXPECTED ACTUAL
    [[ -s $2 ]] || fail "$1: nothing was expected"
    diff <(LC_ALL=C sort "$2") <(LC_ALL=C sort "$3") >difference.log || fail "$1: the records differ"
    passed "$1 ($(wc -l <"$3") records)"
}

# Each line at least once, and no other.
none_missing() { # WHAT EXPECTED ACTUAL
    [[ -s $2 ]] || fail "$1: nothing was expected"
    diff <(LC_ALL=C sort -u "$2") <(LC_ALL=C sort -u "$3") >difference.log || fail "$1: the records differ"
    passed "$1 ($(wc -l <"$2") records, $(($(wc -l <"$3") - $(wc -l <"$2"))) repeats)"
}

# Kills the broker once the collector has forwarded something, and starts it again.
interrupt_kafka() {
    wait_until "the first records to reach Kafka" metric_reaches dp_kafka_delivered_records_total 1
    stop kafka
    start_kafka
}
