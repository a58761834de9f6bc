# shellcheck shell=bash
# The Java SDK does not reconnect after a clean close, so a stopping collector must avoid one.

serve collector
numbered 2000 >records
java_command inlong
start java "${JAVA[@]}" -Dlog4j2.level=off -Dmanager="$COLLECTOR_HTTP" -Dbatch=10 -DpauseMs=20 \
    Sdk send ../records 7-retry

has_records() {
    [[ -n $("$DP" read --data collector/data) ]]
}
wait_until "the first records" has_records
drain collector
serve collector
restarted=$SECONDS
finish java

"$DP" read --data collector/data >stored
none_missing "a sending Java SDK goes on through a restart, and ends $((SECONDS - restarted))s after it" records stored
