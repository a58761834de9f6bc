# shellcheck shell=bash
# The Java and Go SDKs find dp serve and send to it. dp forwards to a broker that is killed on the
# way, and InLong's own reader takes the records out again.

openssl genpkey -algorithm RSA -quiet -out key.pem
start_manager -public-key "$(openssl pkey -in key.pem -pubout -outform DER | base64 -w0)"
start_kafka
topic create sdk 1
topic create narrow 1 max.message.bytes=2000
serve collector --kafka "$BROKERS" --decrypt-key ../key.pem
numbered 1000 >records

cases=(http 3 3-snappy 5 5-snappy 7 7-snappy 7-lf 7-snappy-lf 3-aes 5-snappy-aes 7-aes 7-snappy-aes)
sink_cases=(3-sink 5-sink-snappy 7-sink 7-sink-snappy-lf)
java_command inlong
start java "${JAVA[@]}" -Dlog4j2.level=off -Dmanager="$COLLECTOR_HTTP" -Dgroup=sdk -Dbatch=100 -DpauseMs=50 \
    Sdk send ../records "${cases[@]}"
start go "$PEERS/sdk" -manager "$COLLECTOR_HTTP" -group sdk -stream go -pause 500ms send ../records
interrupt_kafka
finish java
finish go
wait_until "Kafka to have every record" metric_reaches dp_kafka_delivered_records_total $((1000 * (${#cases[@]} + 1)))
java_sdk -Dmanager="$COLLECTOR_HTTP" -Dgroup=sdk Sdk send records "${sink_cases[@]}"
mapfile -t ours < <("$(dirname "$DP")/examples/formats" "http://$COLLECTOR_HTTP" sdk records source sink)

expected_of records sdk "${cases[@]}" "${sink_cases[@]}" go "${ours[@]}" >expected
read_with_inlong sdk >actual
none_missing "InLong's reader returns what the Java SDK, the Go SDK and our sender sent" expected actual

java_sdk -Dmanager="$COLLECTOR_HTTP" -Dgroup=narrow Sdk send records http 3-snappy 7-lf 7-sink
expected_of records narrow http 3-snappy 7-lf 7-sink >expected
read_with_inlong narrow >actual
same_lines "and from frames that were split to fit their topic" expected actual
