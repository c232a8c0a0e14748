//! What one step's code is given.

use std::sync::{Arc, Mutex, OnceLock};

use serde::Serialize;

use super::Steps;
use crate::codec::Outputs;
use crate::publish::{Headers, Output};
use crate::support::lock;
use crate::{Delivery, Error, Message, When};

/// One step, for [`Steps::run`]. What it notes is added exactly once, with its record, and only if it finishes.
#[derive(Clone)]
pub struct Step(Arc<Inner>);

/// Most steps need neither their key nor an output, so both are made when they are first used.
struct Inner {
    name: String,
    delivery: Delivery,
    headers: Headers,
    max_entry_bytes: usize,
    key: OnceLock<String>,
    output: Mutex<Option<Output>>,
}

impl Step {
    /// Also returns what takes its outputs.
    pub(super) fn new(steps: &Steps, name: &str) -> (Self, impl FnOnce() -> Outputs + use<>) {
        let (delivery, headers, max_entry_bytes) =
            (steps.delivery.clone(), steps.headers.clone(), steps.max_entry_bytes);
        let inner = Arc::new(Inner {
            name: name.to_owned(),
            delivery,
            headers,
            max_entry_bytes,
            key: OnceLock::new(),
            output: Mutex::default(),
        });
        (Self(Arc::clone(&inner)), move || lock(&inner.output).take().map(|output| output.noted).unwrap_or_default())
    }

    /// A key that is the same for every run of this step, to pass on to an outside service. No other step has it.
    pub fn idempotency_key(&self) -> &str {
        self.0.key.get_or_init(|| self.0.delivery.child_id(&format!("step {}", self.0.name)))
    }

    fn with_output<T>(&self, note: impl FnOnce(&mut Output) -> T) -> T {
        let Inner { delivery, headers, max_entry_bytes, output, .. } = &*self.0;
        let new = || {
            Output::of(delivery.clone().keyed_by(self.idempotency_key().to_owned()), headers.clone(), *max_entry_bytes)
        };
        note(lock(output).get_or_insert_with(new))
    }

    /// As [`Output::publish`].
    pub fn publish<T: Serialize + ?Sized>(&self, stream: &str, value: &T) -> Result<(), Error> {
        self.with_output(|output| output.publish(stream, value))
    }

    /// As [`Output::send`].
    pub fn send(&self, stream: &str, message: Message) -> Result<(), Error> {
        self.with_output(|output| output.send(stream, message))
    }

    /// As [`Output::send_partitioned`].
    pub fn send_partitioned(
        &self,
        stream: &str,
        partitions: u32,
        key: impl AsRef<[u8]>,
        message: Message,
    ) -> Result<(), Error> {
        self.with_output(|output| output.send_partitioned(stream, partitions, key, message))
    }

    /// As [`Output::schedule`].
    pub fn schedule(&self, stream: &str, key: &str, when: impl Into<When>, message: Message) -> Result<(), Error> {
        self.with_output(|output| output.schedule(stream, key, when, message))
    }

    /// As [`Output::signal`].
    pub fn signal<T: Serialize + ?Sized>(
        &self,
        stream: &str,
        group: &str,
        key: &str,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.with_output(|output| output.signal(stream, group, key, name, value))
    }
}

crate::support::text::debug_fields!(Step {});
