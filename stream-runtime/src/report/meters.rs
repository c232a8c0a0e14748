//! The metrics of one handler, through the `metrics` facade.

use std::time::Duration;

use metrics::{
    Counter, Gauge, Histogram, Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};

use super::{EventKind, GateState};
use crate::delivery::Origin;
use crate::{DeadReason, FailureKind};

const OUTCOMES: [&str; 6] = ["success", "error", "panic", "timeout", "crash", "undecodable"];

macro_rules! counters {
    ($($field:ident: $name:literal, $help:literal;)+) => {
        struct Counters { $($field: Counter),+ }

        impl Counters {
            fn new(count: impl Fn(&'static str, &'static str) -> Counter) -> Self {
                Self { $($field: count($name, $help)),+ }
            }
        }
    };
}

counters! {
    batch_failures: "stream_runtime_batch_failures_total", "Batches that failed";
    retries: "stream_runtime_retries_total", "Retries scheduled";
    deferrals: "stream_runtime_deferrals_total", "Entries that a handler has deferred";
    outputs: "stream_runtime_outputs_total", "Outputs added or staged";
    dropped_outputs: "stream_runtime_dropped_outputs_total", "Outputs of runs that ended too late";
    scheduled: "stream_runtime_scheduled_added_total", "Scheduled messages added to the stream";
    ticks: "stream_runtime_ticks_total", "Ticks of the cron added to the stream";
    claimed: "stream_runtime_claimed_entries_total", "Abandoned entries taken over";
    trimmed: "stream_runtime_trimmed_entries_total", "Entries that were trimmed before the group had read them";
    lost: "stream_runtime_lost_entries_total", "Entries found deleted while they were pending";
    reconnects: "stream_runtime_reconnects_total", "Outages that have ended";
    duplicates: "stream_runtime_duplicates_total", "Entries skipped by dedupe or an inbox";
    superseded: "stream_runtime_superseded_total", "Entries that debounce has skipped for a newer one";
    steps: "stream_runtime_steps_total", "Steps that have finished";
    suspensions: "stream_runtime_suspensions_total", "Waits of steps for a time, a signal or children";
    skipped: "stream_runtime_skipped_children_total", "Children that were left out since their parent was cancelled";
    gaps: "stream_runtime_gaps_total", "Gaps that a cursor has met";
    dropped: "stream_runtime_dropped_total", "Entries dropped by a noack stop, or messages by a full buffer";
    alerts: "stream_runtime_alerts_total", "Alerts from alert_after, alert_age and a breaker";
}

/// Registered at the start, so that each series begins at zero and a run looks nothing up.
pub(super) struct Meters {
    runs: [Counter; OUTCOMES.len()],
    run_time: Histogram,
    counters: Counters,
    dead: [Counter; DeadReason::ALL.len()],
    pub(super) connected: Gauge,
    gate: [Gauge; GateState::REASONS.len()],
}

pub(super) fn labels(origin: &Origin) -> Vec<Label> {
    let Origin { handler, stream, group, .. } = origin;
    vec![Label::new("handler", *handler), Label::new("stream", stream.clone()), Label::new("group", group.clone())]
}

impl Meters {
    pub(super) fn new(origin: &Origin) -> Self {
        let count = |name: &'static str, help: &'static str, label: Option<(&'static str, &'static str)>| {
            describe_counter!(name, help);
            counter!(name, labels(origin).into_iter().chain(label.as_ref().map(Label::from)).collect::<Vec<_>>())
        };
        describe_histogram!(
            "stream_runtime_run_duration_seconds",
            Unit::Seconds,
            "How long a call of the handler took"
        );
        describe_gauge!("stream_runtime_connected", "1 while the handler works, 0 at its start and in an outage");
        describe_gauge!("stream_runtime_gate_closed", "1 while this process holds runs back for this reason");
        let dead = "stream_runtime_dead_letters_total";
        let with_reason = |reason: GateState| [labels(origin), vec![Label::new("reason", reason.as_str())]].concat();
        Self {
            gate: GateState::REASONS.map(|reason| gauge!("stream_runtime_gate_closed", with_reason(reason))),
            connected: gauge!("stream_runtime_connected", labels(origin)),
            runs: OUTCOMES
                .map(|it| count("stream_runtime_runs_total", "Runs of entries, by outcome", Some(("outcome", it)))),
            counters: Counters::new(|name, help| count(name, help, None)),
            run_time: histogram!("stream_runtime_run_duration_seconds", labels(origin)),
            dead: DeadReason::ALL
                .map(|it| count(dead, "Dead letters written, by reason", Some(("reason", it.as_str())))),
        }
    }

    #[inline]
    pub(super) fn ran(&self, elapsed: Duration) {
        self.run_time.record(elapsed);
    }

    #[inline]
    pub(super) fn succeeded(&self) {
        self.runs[0].increment(1);
    }

    pub(super) fn published(&self, outputs: usize) {
        self.counters.outputs.increment(outputs as u64);
    }

    pub(super) fn set_gate(&self, reason: GateState, holds: bool) {
        let gauges = GateState::REASONS.iter().zip(&self.gate);
        gauges.filter(|(known, _)| **known == reason).for_each(|(_, gauge)| gauge.set(u8::from(holds)));
    }

    pub(super) fn count(&self, kind: &EventKind) {
        let counter = match kind {
            EventKind::StepsFinished { count } => return self.counters.steps.increment(*count),
            EventKind::Suspended { .. } => &self.counters.suspensions,
            EventKind::Skipped { .. } => &self.counters.skipped,
            EventKind::Superseded { count } => return self.counters.superseded.increment(*count),
            EventKind::Failed { kind: FailureKind::Error, .. } => &self.runs[1],
            EventKind::Failed { kind: FailureKind::Panic, .. } => &self.runs[2],
            EventKind::Failed { kind: FailureKind::Timeout, .. } => &self.runs[3],
            EventKind::Failed { kind: FailureKind::Crash, .. } => &self.runs[4],
            EventKind::Undecodable { .. } => &self.runs[5],
            EventKind::BatchFailed { .. } => &self.counters.batch_failures,
            EventKind::RetryScheduled { .. } => &self.counters.retries,
            EventKind::Deferred { .. } => &self.counters.deferrals,
            EventKind::DeadLettered { reason, .. } => &self.dead[*reason as usize],
            EventKind::Claimed { count } => return self.counters.claimed.increment(*count as u64),
            EventKind::OutputsDropped { count, .. } => return self.counters.dropped_outputs.increment(*count as u64),
            EventKind::ScheduledAdded { count } => return self.counters.scheduled.increment(*count),
            EventKind::Ticked { .. } => &self.counters.ticks,
            EventKind::Trimmed { entries } => return self.counters.trimmed.increment(*entries),
            EventKind::Lost { .. } => &self.counters.lost,
            EventKind::OutageEnded { .. } => &self.counters.reconnects,
            EventKind::Alert { .. } | EventKind::Overdue { .. } => &self.counters.alerts,
            EventKind::Duplicate { .. } => &self.counters.duplicates,
            EventKind::Gap { .. } => &self.counters.gaps,
            EventKind::Dropped { ids } => return self.counters.dropped.increment(ids.len() as u64),
            EventKind::Overflowed { dropped } => return self.counters.dropped.increment(*dropped as u64),
            _ => return,
        };
        counter.increment(1);
    }
}
