# shellcheck shell=bash
# Records arrive all along, while the collector is killed again and again and the broker is away
# for a minute. Kafka's own client reads the result.

options=(--kafka "$BROKERS" --kafka-format records)
start_kafka
topic create default 3
serve collector "${options[@]}"

mkfifo pipe
start sender "$DP" send --to "$COLLECTOR" ../pipe
exec 3>pipe
sent=0
RANDOM=1

# Sends for about this long, and kills the collector at seeded moments.
keep_sending() { # SECONDS ONE_KILL_IN
    local end=$((SECONDS + $1))
    while ((SECONDS < end)); do
        numbered 500 $((sent + 1)) >&3
        sent=$((sent + 500))
        sleep "0.0$((RANDOM % 10))"
        if ((RANDOM % $2 == 0)); then
            stop collector
            serve collector "${options[@]}" 3>&-
        fi
    done
}

keep_sending 5 8
stop kafka
keep_sending 40 40

if echo unconfirmed | send --ack sink --timeout 18s 2>sink.log; then fail "SINK_ACK succeeded with no broker"; fi
grep -q "not forwarded yet" sink.log || fail "SINK_ACK failed for another reason: $(<sink.log)"
passed "with no broker, SINK_ACK is refused in time"
[[ $(metric dp_kafka_stalled) == 1 ]] || fail "the collector does not report the outage"
peak=$(peak_rss_bytes collector)
((peak < 128 << 20)) || fail "the collector took $peak bytes during the outage"
passed "$sent records wait, in $((peak >> 20)) MiB of memory"

start_kafka 3>&-
keep_sending 3 20
exec 3>&-
finish sender
# This is answered only once Kafka has all that is before it in the log.
echo last | send --ack sink

{ numbered "$sent" && echo unconfirmed && echo last; } >records
"$DP" read --data collector/data >stored
same_lines "the log has each record once" records stored
topic values default >forwarded
none_missing "Kafka has every record" records forwarded
