# shellcheck shell=bash
# Workers on Kafka's own consumer groups read what a collector forwards.

start_kafka
topic create shared 4
topic create expiring 1 segment.ms=200 retention.ms=1000
serve collector --kafka "$BROKERS"

consume=("$DP" consume --kafka "$BROKERS" --heartbeat-timeout 6s)
sent=0

# `start` logs both of a program's outputs, so the records go to a file of their own.
worker() { # NAME
    # shellcheck disable=SC2016 # the inner shell expands it
    start "$1" sh -c 'exec "$@" >records' sh "${consume[@]}" --name workers --topic shared
}

# Each key keeps to one partition. It returns once Kafka has the records.
send_more() {
    local key
    for key in a b c d e f g h; do
        numbered 250 $((sent + 1)) | send --group shared --key "$key" --ack sink 2>>send.log
        sent=$((sent + 250))
    done
}

lines_of() { # NAME...
    local name
    # A killed worker's last line may be cut short. No checkpoint has passed it.
    for name in "$@"; do head -n "$(wc -l <"$name/records")" "$name/records"; done
}

count_of() { # NAME...
    lines_of "$@" | sort -u | wc -l
}

has_read() { # COUNT NAME...
    (($(count_of "${@:2}") >= $1))
}

is_sharing() { # NAME...
    local name
    send_more
    for name in "$@"; do has_read 1 "$name" || return; done
}

worker first
wait_until "the first worker to read" is_sharing first
worker second
wait_until "the second worker to get its share" is_sharing second
wait_until "both to catch up" has_read "$sent" first second
numbered "$sent" >records
lines_of first second >handled
same_lines "a clean handover repeats nothing" records handled

before=$(count_of first)
send_more
wait_until "the first worker to read on" has_read $((before + 1)) first
stop first
send_more
wait_until "the second worker to take over" has_read "$sent" first second
drain second
numbered "$sent" >records
lines_of first second >handled
none_missing "one of two workers is killed" records handled

"${consume[@]}" --name workers --topic shared --until-idle 1s >rest
[[ ! -s rest ]] || fail "a worker that stopped cleanly left $(wc -l <rest) records unfinished"
"${consume[@]}" --name archive --group shared --kind history >handled
same_lines "a new history-only group reads the topic and ends" records handled

# The broker's own retention overtakes a group.
expiring=("${consume[@]}" --name late --topic expiring --until-idle 200ms)
"${expiring[@]}"
echo lost | send --group expiring --ack sink 2>>send.log
is_deleted() { [[ $(topic values expiring | wc -c) == 0 ]]; }
wait_until "the broker to delete a message" is_deleted
if "${expiring[@]}" 2>gap.log; then fail "a gap went unreported"; fi
grep -q "1 message(s) of expiring/0 from offset 0 cannot be delivered" gap.log || fail "the gap's report is wrong"
"${expiring[@]}" --skip-gaps 2>>gap.log
"${expiring[@]}"
passed "messages that the broker deleted are reported, and skipped only by choice"

if "$DP" consume --kafka "$BROKERS" --name hasty --topic shared --heartbeat-timeout 1s 2>halt.log; then
    fail "the broker took a timeout below its minimum"
fi
grep -q "6s or more" halt.log || fail "the refusal's report is wrong"
passed "a wrong parameter halts a worker"
