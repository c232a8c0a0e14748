//! The promises, each against a real server of its own.

mod acl;
mod adding;
mod asyncapi;
mod batches;
mod breaker;
mod cancelling;
mod channels;
mod connecting;
mod crashes;
mod crons;
mod cursors;
mod dashboard;
mod dashboard_findings;
mod dashboard_groups;
mod dashboard_letters;
mod dashboard_topologies;
mod dedupe;
mod deferring;
mod delivery;
mod deploys;
mod erasing;
mod expiry;
mod failovers;
mod fairness;
mod fan_out;
mod finding;
mod format;
mod handlers;
mod headers;
mod host_caps;
mod key_functions;
mod keys;
mod limits;
mod load;
mod middleware;
mod noack;
mod observing;
mod operating;
mod order;
mod outages;
mod outputs;
mod panics;
mod partitions;
mod payloads;
mod prefixes;
mod producers;
mod publishing;
mod publishing_once;
mod rates;
mod redacting;
mod resting;
mod retention;
mod retries;
mod scheduling;
mod server_limits;
mod settings;
mod signals;
mod sql;
mod staged_outputs;
mod starting;
mod steps;
mod stopping;
mod streamctl;
mod streamctl_entries;
mod throttles;
mod tls;
mod topologies;
mod traces;
mod trimming;
mod troubled_rows;
mod unit_testing;

mod prelude {
    pub use std::convert::identity as same;
    pub use std::time::{Duration, Instant};

    pub use stream_runtime::admin::{Filter, Retried, Severity};
    pub use stream_runtime::*;
    pub use stream_runtime_suite::Rig;
    pub use stream_runtime_suite::flow::{Flow, Outcome};
    pub use stream_runtime_suite::journal::{Journal, Note};
    pub use stream_runtime_suite::proxy::Proxy;
    pub use stream_runtime_suite::task::{Task, Witness, work, work_in_order};
    pub use stream_runtime_suite::wait::*;
    pub use stream_runtime_suite::worker::{Process, Running, Setup, Signal};

    /// What a deadline allows for a busy machine.
    pub const SLACK: Duration = SECOND;
    pub const HOUR: Duration = Duration::from_secs(3600);

    pub fn spawn(rig: &Rig, setup: &Setup) -> Process {
        Process::spawn(env!("CARGO_BIN_EXE_worker"), setup, &rig.journal)
    }

    #[track_caller]
    pub fn started(rig: &Rig, setup: &Setup) -> Process {
        let process = spawn(rig, setup);
        rig.until_line(&format!("{}: Started", setup.name));
        process
    }

    pub fn note(witness: &Witness, line: impl ToString) {
        witness.journal.note(Note::Line(line.to_string()));
    }

    #[track_caller]
    pub fn assert_has(text: impl ToString, parts: &[&str]) {
        let text = text.to_string();
        parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
    }
}
