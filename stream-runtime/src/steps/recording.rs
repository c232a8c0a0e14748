//! Steps for unit tests, which need no server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::log::{Log, Record};
use super::{Steps, Tally};
use crate::codec::Outputs;
use crate::publish::{MAX_ENTRY_BYTES, Recording};
use crate::support::lock;
use crate::{DeadReason, Delivery, Entry, EntryId};

impl Steps {
    /// Steps that need no server, and the record of what a handler does with them. Needs the feature `testing`.
    ///
    /// Each step runs once, and its error is returned at once. No time passes: a signal that was not given times out, and
    /// all children succeed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), stream_runtime::HandlerError> {
    /// let (steps, recording) = stream_runtime::Steps::recording();
    /// recording.signal("confirmed", &true);
    /// assert_eq!(steps.wait_for("confirmed", Duration::from_secs(60)).await?, Some(true));
    /// assert_eq!(recording.steps(), ["confirmed"]);
    /// # Ok(()) }
    /// ```
    pub fn recording() -> (Self, StepRecording) {
        let recording = StepRecording { given: Arc::default(), names: Arc::default(), sent: Recording::new() };
        let steps = Self {
            session: Arc::default(),
            delivery: Delivery::new("stream", "group", Entry::new(EntryId::new(1, 0), [("", "")])),
            headers: Arc::default(),
            max_entry_bytes: MAX_ENTRY_BYTES,
            skips_sleeps: true,
            recording: Some(recording.clone()),
        };
        (steps, recording)
    }
}

/// What a unit test gives a handler's steps, and what they have done. Needs the feature `testing`.
#[derive(Clone, Debug)]
pub struct StepRecording {
    given: Arc<Mutex<HashMap<String, Record>>>,
    names: Arc<Mutex<Vec<String>>>,
    sent: Recording,
}

impl StepRecording {
    /// Makes a step return this, as if it had finished in an earlier run. It panics if the value is no JSON.
    #[allow(clippy::expect_used, reason = "it is for tests")]
    pub fn result(&self, step: &str, value: &impl Serialize) -> &Self {
        self.give(step, Record::Finished(serde_json::to_vec(value).expect("a step's result must be JSON").into()))
    }

    /// Makes the wait for this signal return it.
    pub fn signal(&self, name: &str, value: &impl Serialize) -> &Self {
        self.result(name, value)
    }

    /// Makes a step return this error, as if it had failed for good.
    pub fn failure(&self, step: &str, error: &str) -> &Self {
        self.give(step, Record::FailedForGood(DeadReason::Exhausted, error.to_owned()))
    }

    /// Makes a fan-out return this.
    pub fn tally(&self, step: &str, tally: Tally) -> &Self {
        self.give(step, Record::ChildrenEnded(tally))
    }

    /// The name of each step that the handler has come to, in that order.
    pub fn steps(&self) -> Vec<String> {
        lock(&self.names).clone()
    }

    /// What the finished steps have published, scheduled and signalled, and their children.
    pub fn sent(&self) -> &Recording {
        &self.sent
    }

    fn give(&self, step: &str, record: Record) -> &Self {
        lock(&self.given).insert(step.to_owned(), record);
        self
    }

    pub(super) fn enter(&self, name: &str, log: &mut Log) {
        lock(&self.names).push(name.to_owned());
        lock(&self.given).remove(name).map(|record| log.append(name, record));
    }

    pub(super) fn note(&self, outputs: &Outputs) {
        outputs.messages.iter().for_each(|(stream, action)| _ = self.sent.apply(stream, action));
    }
}
