//! What other threads can do with a running agent: stop it, and read its figures.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::bell::Bell;
use crate::outlet::Outcome;
use crate::{LineCounts, Status};

/// The most files that get a metric of their own: those furthest behind.
const MOST_FILE_METRICS: usize = 1000;

/// What an agent or a feed has done since it started.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// Records acknowledged.
    pub records: u64,
    /// The bytes of the files that those records came from.
    pub bytes: u64,
    /// Lines that were read and did not become one unchanged record.
    pub lines: LineCounts,
}

/// Stops an [`Agent`](crate::Agent) and reads its figures, from any thread.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) bell: Bell,
    pub(crate) stopping: AtomicBool,
    /// No longer than the sender's number of batches.
    pub(crate) outcomes: Mutex<Vec<Outcome>>,
    pub(crate) figures: Mutex<(Status, Totals)>,
}

impl Handle {
    pub(crate) fn new(bell: Bell) -> Self {
        let (stopping, outcomes, figures) = Default::default();
        Self(Arc::new(Shared { bell, stopping, outcomes, figures }))
    }

    pub(crate) fn post(&self, outcome: Outcome) {
        let mut outcomes = self.0.outcomes.lock();
        outcomes.push(outcome);
        // The agent takes them all at once, so the first has rung for the others.
        if outcomes.len() == 1 {
            drop(outcomes);
            self.0.bell.ring();
        }
    }

    /// Makes [`Agent::run`](crate::Agent::run) stop reading, wait briefly for what is in flight,
    /// save its positions and return.
    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::Relaxed);
        self.0.bell.ring();
    }

    /// The backlog and the losses, as of a moment ago.
    pub fn status(&self) -> Status {
        self.0.figures.lock().0.clone()
    }

    /// What has been sent, as of a moment ago.
    pub fn totals(&self) -> Totals {
        self.0.figures.lock().1
    }

    /// Adds the `dp_tail_` metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.sub_registry_with_prefix("dp_tail").register_collector(Box::new(self.clone()));
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

impl Collector for Handle {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (status, Totals { records, bytes, lines }) = self.0.figures.lock().clone();
        for (name, help, value) in [
            ("records", "Records acknowledged", records),
            ("bytes", "File bytes acknowledged", bytes),
            ("abandoned_bytes", "Bytes that can no longer be sent", status.abandoned_bytes),
            ("empty_lines", "Empty lines skipped", lines.empty),
            ("split_lines", "Long lines sent in pieces", lines.split),
            ("cut_lines", "Long lines sent without their end", lines.cut),
            ("malformed_lines", "Lines not valid in their encoding", lines.malformed),
            ("bare_return_lines", "Unended lines with a CR inside", lines.bare_returns),
            ("too_few_fields_lines", "Lines sent without named fields", lines.too_few_fields),
        ] {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric
                .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&value, None)?;
        }
        for (name, help, value) in [
            ("files", "Files followed", status.files as u64),
            ("backlog_bytes", "Bytes not acknowledged", status.backlog_bytes()),
            ("held_inputs", "Inputs that a server refuses", status.held.len() as u64),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        let help = "Bytes not acknowledged, for each file that has any";
        let mut metric =
            encoder.encode_descriptor("file_backlog_bytes", help, None, MetricType::Gauge)?;
        for file in status.backlog.iter().take(MOST_FILE_METRICS) {
            let inode = file.inode.to_string();
            let labels = [
                ("path", file.path.as_str()),
                ("inode", &inode),
                ("group", &file.group),
                ("stream", &file.stream),
            ];
            metric.encode_family(&labels)?.encode_gauge(&file.bytes)?;
        }
        Ok(())
    }
}
