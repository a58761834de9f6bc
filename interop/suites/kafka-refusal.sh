# shellcheck shell=bash
# A record over its topic's size limit, and a stream without a topic: both are set aside and replayed.

start_kafka
topic create small-inlong,small-records 1 max.message.bytes=20000
topic create large-inlong,large-records 1
# Random, so that compressing does not bring it under the limit.
head -c 22500 /dev/urandom | base64 -w0 >large && echo >>large
numbered 1000 | sed 500d >others
{ numbered 499 && cat large && numbered 500 501; } >records

read_topic() { # SIZE
    if [[ $format == records ]]; then
        topic values "$1-records"
    else
        "$DP" consume --kafka "$BROKERS" --topic "$1-inlong" --name check --until-idle 2s
    fi
}

for format in inlong records; do
    options=(--kafka "$BROKERS" --kafka-format "$format")
    serve "as-$format" "${options[@]}" --kafka-topic "small-$format"
    send records
    wait_until "the others to be forwarded" metric_reaches dp_kafka_delivered_records_total 999
    wait_until "the large record to be set aside" metric_reaches dp_kafka_set_aside_records_total 1
    read_topic small >forwarded
    same_lines "$format: all but the large record arrive" others forwarded

    "$DP" forward list >listed
    grep -Eq '^kafka +default +default +1 +.*too large' listed || fail "the list is $(<listed)"
    if "$DP" forward replay kafka 2>replay.log; then fail "a replay to the same topic succeeded"; fi
    drain "as-$format"
    serve "as-$format" "${options[@]}" --kafka-topic "large-$format"
    "$DP" forward replay kafka
    read_topic large >replayed
    same_lines "$format: it is set aside with the reason, and replayed to a larger topic" large replayed
    drain "as-$format"
done

serve collector --kafka "$BROKERS" --kafka-format records --kafka-option topic.metadata.propagation.max.ms=1000 \
    --kafka-option topic.metadata.refresh.interval.ms=1000
send --group late others
if send --group small-records --ack sink large 2>sink.log; then fail "SINK_ACK succeeded for a refused record"; fi
grep -q "set aside.*too large" sink.log || fail "SINK_ACK failed for another reason: $(<sink.log)"
passed "a sender that waits for SINK_ACK is told why"

wait_until "the stream to be set aside" metric_reaches dp_kafka_set_aside_records_total 1000
topic create late 1
replay_late() {
    "$DP" forward replay kafka 2>>replay.log || sleep 0.5
    metric_reaches dp_kafka_delivered_records_total 999
}
wait_until "the new topic to take the replay" replay_late
topic values late >replayed
same_lines "a stream without a topic is replayed once it has one" others replayed
