# shellcheck shell=bash
# Our sender and our relay against the real DataProxy, which writes to the real broker.

start_kafka
topic create formats,restart,relayed,sink 1
start_manager -groups formats,restart,relayed,sink
start_dataproxy kafka
numbered 1000 >records

# DataProxy acknowledges before Kafka has anything, so the only sign is the topic itself.
topic_holds() { # TOPIC COUNT
    read_with_inlong "$1" >actual
    (($(sort -u actual | wc -l) >= $2))
}

"$(dirname "$DP")/examples/formats" "http://$MANAGER" formats records none source >streams
mapfile -t streams <streams
expected_of records formats "${streams[@]}" >expected
wait_until "every format to reach Kafka" topic_holds formats "$(wc -l <expected)"
same_lines "types 3, 5 and 7, NO_ACK and SOURCE_ACK, compressed and not" expected actual

head -n 10 records >few
if send --group sink --stream ours --ack sink --timeout 3s few 2>sink.log; then
    fail "DataProxy answers SINK_ACK now: add it to the formats above, and correct docs/interop.md"
fi
if java_sdk -Dgroup=sink -DlimitSeconds=8 Sdk send few 7-sink 2>java-sink.log; then
    fail "DataProxy answers the Java SDK's SINK_ACK, and not ours"
fi
expected_of few sink ours 7-sink >expected
wait_until "the unanswered frames to reach Kafka" topic_holds sink 20
none_missing "SINK_ACK is stored and never answered, for us and for the Java SDK" expected actual

serve gateway --listen 127.0.0.1:46811 --relay "$DATAPROXY"
mkfifo pipe
start sender "$DP" send --manager "http://$MANAGER" --group restart ../pipe
exec 3>pipe
cat records >&3
wait_until "the first half to reach Kafka" topic_holds restart 1000
stop dataproxy
numbered 1000 1001 >&3
exec 3>&-
"$(dirname "$DP")/examples/formats" "http://$COLLECTOR_HTTP" relayed records source >streams
start_dataproxy kafka
finish sender

numbered 2000 >both
expected_of both restart default >expected
wait_until "the second half to reach Kafka" topic_holds restart 2000
none_missing "dp send goes on through a kill and restart of DataProxy" expected actual

mapfile -t streams <streams
expected_of records relayed "${streams[@]}" >expected
wait_until "the relay to catch up" topic_holds relayed "$(wc -l <expected)"
same_lines "a gateway stores through the outage and relays afterwards" expected actual
