# shellcheck shell=bash
# Forwarding and workers log in to the broker: with SASL/PLAIN, and with SCRAM over TLS.

PLAIN_BROKERS=127.0.0.1:9094
TLS_BROKERS=127.0.0.1:9095

for name in broker stranger; do
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj "/CN=$name" \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$name.key" -out "$name.crt" 2>>openssl.log
done
cat broker.key broker.crt >keystore.pem
cat >kafka.properties <<END
listeners=PLAINTEXT://$BROKERS,CONTROLLER://127.0.0.1:9093,SASL_PLAINTEXT://$PLAIN_BROKERS,SASL_SSL://$TLS_BROKERS
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location=$SCRATCH/keystore.pem
listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_dp="sesame";
listener.name.sasl_ssl.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
END
start_kafka
topic create plain,tls 1
numbered 1000 >records

# Sets `kafka` to the flags for these brokers and options. Of two values for a key, the later counts.
use() { # BROKERS KEY=VALUE...
    local option
    kafka=(--kafka "$1")
    for option in sasl.username=dp sasl.password=sesame "${@:2}"; do kafka+=(--kafka-option "$option"); done
}

check_login() { # NAME WRONG_OPTION COMPLAINT BROKERS KEY=VALUE...
    local name=$1 wrong=$2 complaint=$3
    shift 3
    use "$@" "$wrong"
    serve "$name" "${kafka[@]}"
    send --group "$name" records
    wait_until "the forwarder to stall" metric_reaches dp_kafka_stalled 1
    "$DP" status >status.log || true
    grep -q "$complaint" status.log || fail "dp status does not say why nothing is forwarded"
    if "$DP" consume "${kafka[@]}" --topic "$name" --name check --heartbeat-timeout 6s --until-idle 1s 2>refused.log; then
        fail "a worker got in with $wrong"
    fi
    grep -q "$complaint" refused.log || fail "the worker does not say why it stopped"
    drain "$name"
    passed "$name: with a wrong ${wrong%%=*}, the forwarder and a worker say why"

    use "$@"
    serve "$name" "${kafka[@]}"
    wait_until "Kafka to have every record" metric_reaches dp_kafka_delivered_records_total 1000
    drain "$name"
    "$DP" consume "${kafka[@]}" --topic "$name" --name check --kind history >forwarded
    same_lines "$name: with the right one, the records that waited are forwarded and read" records forwarded
    if grep -q sesame "$name.log" status.log refused.log; then fail "a password was printed"; fi
}

check_login plain sasl.password=not-sesame "Invalid username or password" \
    "$PLAIN_BROKERS" security.protocol=sasl_plaintext sasl.mechanism=PLAIN
check_login tls "ssl.ca.location=$SCRATCH/stranger.crt" "certificate verify failed" \
    "$TLS_BROKERS" security.protocol=sasl_ssl sasl.mechanism=SCRAM-SHA-512 "ssl.ca.location=$SCRATCH/broker.crt"
