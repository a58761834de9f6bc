//! The server's and the log's figures, gathered when Prometheus asks.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::status::{Observer, StreamStatus};

pub(super) struct Metrics(pub(super) Arc<Observer>);

/// A kind, a name and its help text.
type Descriptor = (MetricType, &'static str, &'static str);

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let status = self.0.status().map_err(|error| {
            tracing::warn!("cannot gather the metrics: {error}");
            fmt::Error
        })?;
        let (server, log) = (self.0.server.stats(), self.0.log.stats());
        let healthy = u64::from(status.trouble.is_none());
        for (kind, name, value, help) in [
            (Gauge, "healthy", healthy, "1 while data can be stored"),
            (Gauge, "uptime_seconds", status.uptime as u64, "Time since the start"),
            (Gauge, "connections", server.connections, "Open DataProxy connections"),
            (Gauge, "connections_stalled", server.stalled, "Connections made to wait"),
            (Counter, "connections_accepted", server.accepted, "Connections let in"),
            (Counter, "accept_errors", server.accept_errors, "Failures to accept a connection"),
            (Gauge, "connection_memory_bytes", server.memory, "Memory held for connections"),
            (Counter, "received_bytes", server.bytes, "Bytes read on the DataProxy port"),
            (Counter, "heartbeats", server.heartbeats, "Heartbeats answered"),
            (Counter, "frames_received", server.frames, "Valid data frames"),
            (Counter, "frames_refused", server.refused, "Frames that were not stored"),
            (Counter, "frames_repeated", log.repeats, "Frames dropped as already stored"),
            (Gauge, "frames_pending", server.pending, "Frames that wait for their reply"),
            (Gauge, "log_bytes", status.log_bytes, "Size of the log"),
            (Gauge, "log_segments", status.segments, "Segment files"),
            (Gauge, "log_marks", log.marks as u64, "Producer marks remembered"),
            (Counter, "log_writes", log.writes, "Writes, each with its sync"),
            (Counter, "log_failed_writes", log.failed_writes, "Writes that failed"),
            (Gauge, "log_damaged_bytes", log.damaged_bytes, "Damage found at the start"),
            (Counter, "log_deleted_bytes", log.deleted_bytes, "Deleted by retention"),
            (Counter, "log_deleted_unread_bytes", log.deleted_unread_bytes, "Lost to the hard cap"),
            (Gauge, "disk_free_bytes", status.disk_free, "Free space on the log's disk"),
            (Gauge, "disk_size_bytes", status.disk_size, "Size of the log's disk"),
        ] {
            family(&mut out, (kind, name, help), [([], value)])?;
        }
        let help = "Time spent writing and syncing";
        ConstCounter::new(log.write_time.as_secs_f64()).encode(out.encode_descriptor(
            "log_write_seconds",
            help,
            None,
            Counter,
        )?)?;

        let closed = [
            ("denied", server.denied),
            ("limit", server.over_limit),
            ("timeout", server.timed_out),
            ("memory", server.evicted),
            ("malformed", server.malformed),
        ];
        let closed = closed.map(|(reason, count)| ([("reason", reason)], count));
        family(&mut out, (Counter, "connections_dropped", "Turned away or closed"), closed)?;
        let parts = status.parts.iter();
        let parts = parts.map(|(name, trouble)| ([("part", &**name)], trouble.is_none().into()));
        family(&mut out, (Gauge, "part_healthy", "1 while nothing holds a part up"), parts)?;
        streams(&mut out, &status.streams)
    }
}

fn streams(out: &mut DescriptorEncoder<'_>, streams: &[StreamStatus]) -> fmt::Result {
    let mut each = |descriptor, value: fn(&StreamStatus) -> u64| {
        let rows =
            streams.iter().map(|s| ([("group", &*s.group), ("stream", &s.stream)], value(s)));
        family(out, descriptor, rows)
    };
    each((Counter, "stored_frames", "Frames stored"), |stream| stream.frames)?;
    each((Counter, "stored_records", "Records stored"), |stream| stream.records)?;
    each((Counter, "stored_bytes", "Bytes stored"), |stream| stream.bytes)?;
    each((Gauge, "retained_records", "Records that the log holds"), |stream| stream.retained)?;
    let lags = streams.iter().flat_map(|StreamStatus { group, stream, lag, .. }| {
        lag.iter().map(move |(reader, &lag)| {
            ([("reader", &**reader), ("group", group), ("stream", stream)], lag)
        })
    });
    family(out, (Gauge, "lag_records", "Records after a reader's checkpoint"), lags)
}

fn family<'a, const LABELS: usize>(
    out: &mut DescriptorEncoder<'_>,
    (kind, name, help): Descriptor,
    rows: impl IntoIterator<Item = ([(&'static str, &'a str); LABELS], u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in rows {
        let row = family.encode_family(&labels)?;
        match kind {
            Counter => ConstCounter::new(value).encode(row)?,
            _ => ConstGauge::new(value).encode(row)?,
        }
    }
    Ok(())
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
