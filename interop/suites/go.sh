# shellcheck shell=bash
# The Go SDK finds dp serve and sends to it. dp forwards to a broker that is killed on the way.

start_kafka
topic create go 3
serve collector --kafka "$BROKERS"
numbered 20000 >records

start sdk "$PEERS/sdk" -manager "$COLLECTOR_HTTP" -group go -stream lines -pause 50ms send ../records
interrupt_kafka
finish sdk
wait_until "Kafka to have every record" metric_reaches dp_kafka_delivered_records_total 20000

"$DP" read --data collector/data >stored
same_lines "the Go SDK's records are in the log" records stored
"$DP" consume --kafka "$BROKERS" --topic go --name check --until-idle 3s >forwarded
none_missing "they are in Kafka, through a kill of the broker" records forwarded

topic dump go | cut -f1 | sed -E 's/(rt|st)=[0-9]{13}/\1=TIME/g' | sort -u >headers
[[ $(<headers) == "dpIp=127.0.0.1 msgEnType=2 rt=TIME srcIp=127.0.0.1 st=TIME version=2" ]] ||
    fail "the headers are $(<headers)"
passed "every message has a stock DataProxy's headers"
