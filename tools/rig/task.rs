//! A handler that does what each entry tells it to.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stream_runtime::{Delivery, HandlerError, Message, Output, ResultExt, State, stream_handler};

use crate::journal::{Journal, Note, Run};
use crate::wait::{ms, now};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub n: u64,
    #[serde(default)]
    pub key: String,
    /// Milliseconds to wait.
    pub sleep: Option<u64>,
    /// Milliseconds to block the thread.
    pub block: Option<u64>,
    /// Waits until this file exists.
    pub gate: Option<PathBuf>,
    /// Fails up to this attempt.
    pub fail: Option<u32>,
    /// Fails on the worker, or in the group, of this name.
    pub fail_in: Option<String>,
    /// Ends every failure once this file exists.
    pub mend: Option<PathBuf>,
    pub how: Option<How>,
    /// Milliseconds for which it defers or throttles.
    pub delay: Option<u64>,
    /// Decoding an entry that has this field kills the process.
    #[serde(default, skip_serializing, deserialize_with = "kill_while_decoding")]
    pub poison: (),
}

/// As sudden as an abort, and with no core dump.
fn kill_this_process() {
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
}

fn kill_while_decoding<'de, D: serde::Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    kill_this_process();
    Ok(())
}

impl Task {
    pub fn numbered(n: u64) -> Self {
        Self { n, ..Self::default() }
    }

    fn fails(&self, attempt: u32, names: [&str; 2]) -> bool {
        let is_chosen = self.fail_in.as_ref().is_some_and(|name| names.contains(&name.as_str()));
        (is_chosen || self.fail.is_some_and(|last| attempt <= last))
            && !self.mend.as_ref().is_some_and(|it| it.exists())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Permanent,
    Later,
    Defer,
    Throttle,
    ThrottleKey,
    Panic,
    Abort,
}

#[derive(Clone)]
pub struct Witness {
    pub worker: String,
    pub journal: Journal,
}

#[stream_handler(stream = "orders", group = "workers")]
pub async fn work(task: Task, delivery: Delivery, State(witness): State<Witness>) -> Result<(), HandlerError> {
    perform(task, delivery, witness, None).await
}

/// `fails` decides the outcome beforehand.
async fn perform(task: Task, delivery: Delivery, witness: Witness, fails: Option<bool>) -> Result<(), HandlerError> {
    let Witness { worker, journal } = witness;
    let (id, group) = (delivery.id().to_string(), delivery.group().to_owned());
    let (attempt, deliveries) = (delivery.attempt(), delivery.delivery_count());
    let run = Run { worker, n: task.n, id, group, attempt, deliveries, started: now(), ended: None };
    journal.note(Note::Run(run.clone()));

    if let Some(millis) = task.block {
        std::thread::sleep(ms(millis));
    }
    if let Some(millis) = task.sleep {
        tokio::time::sleep(ms(millis)).await;
    }
    while task.gate.as_ref().is_some_and(|gate| !gate.exists()) {
        tokio::time::sleep(ms(5)).await;
    }
    if task.fail.is_some() {
        tracing::info!("this may fail");
    }
    let fails = fails.unwrap_or_else(|| task.fails(attempt, [&run.worker, &run.group]));
    journal.note(Note::Run(Run { ended: Some((now(), !fails)), ..run }));
    match task.how {
        _ if !fails => Ok(()),
        None => Err("declined".into()),
        Some(How::Permanent) => Ok(Err("card expired").permanent()?),
        Some(How::Later) => Ok(Err("busy").retry_after(ms(1500))?),
        Some(How::Defer) => Ok(Err("not ready").defer(ms(task.delay.unwrap_or(0)))?),
        Some(How::Throttle) => Ok(Err("too many requests").throttle(ms(task.delay.unwrap_or(0)))?),
        Some(How::ThrottleKey) => Ok(Err("too many requests").throttle_key(ms(task.delay.unwrap_or(0)))?),
        Some(How::Panic) => panic!("out of range"),
        Some(How::Abort) => {
            kill_this_process();
            Ok(())
        }
    }
}

/// Notes two outputs for each stream in the entry's field `to`, and then works. Each has `<n><part> by <worker>`.
#[stream_handler(stream = "orders", group = "workers")]
pub async fn work_and_pass_on(
    task: Task,
    delivery: Delivery,
    witness: State<Witness>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    pass_on(&task, &delivery, &witness, output)?;
    work(task, delivery, witness).await
}

fn pass_on(task: &Task, delivery: &Delivery, witness: &Witness, output: &mut Output) -> Result<(), HandlerError> {
    let targets = String::from_utf8_lossy(delivery.entry().get("to").unwrap_or(b"next")).into_owned();
    for (target, part) in targets.split(',').flat_map(|target| [(target, "a"), (target, "b")]) {
        output.send(target, Message::new().field("text", format!("{}{part} by {}", task.n, witness.worker)))?;
    }
    Ok(())
}

#[stream_handler(stream = "orders", group = "workers", order_by = "key")]
pub async fn work_in_order(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "n")]
pub async fn work_by_number(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

#[stream_handler(stream = "orders", group = "workers", fair_by = "key")]
pub async fn work_in_turns(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

#[stream_handler(stream = "orders", group = "workers", order_by = "key")]
pub async fn work_in_order_and_pass_on(
    task: Task,
    delivery: Delivery,
    witness: State<Witness>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    work_and_pass_on(task, delivery, witness, output).await
}

#[stream_handler(stream = "orders", group = "workers", fair_by = "key")]
pub async fn work_in_turns_and_pass_on(
    task: Task,
    delivery: Delivery,
    witness: State<Witness>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    work_and_pass_on(task, delivery, witness, output).await
}

/// Whether a handler of batches notes outputs.
#[derive(Clone, Copy)]
pub struct PassesOn(pub bool);

/// A batch in which any entry would fail does nothing, so that the journal has no success that does not count.
#[stream_handler(stream = "orders", group = "workers", batch = 10)]
pub async fn work_on_batch(
    tasks: Vec<Task>,
    deliveries: Vec<Delivery>,
    State(witness): State<Witness>,
    State(PassesOn(passes_on)): State<PassesOn>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    let (is_alone, mut entries) = (tasks.len() == 1, Vec::from_iter(tasks.into_iter().zip(deliveries)));
    for (task, delivery) in &mut entries {
        if !is_alone && task.fails(delivery.attempt(), [&witness.worker, delivery.group()]) {
            return Err("an entry of the batch is declined".into());
        } else if passes_on {
            pass_on(task, delivery, &witness, output)?;
        }
        // All end together, since none is settled before the last has ended.
        if let Some(millis) = task.sleep.take_if(|_| !is_alone) {
            tokio::time::sleep(ms(millis)).await;
        }
    }
    for (task, delivery) in entries {
        perform(task, delivery, witness.clone(), (!is_alone).then_some(false)).await?;
    }
    Ok(())
}

#[stream_handler(stream = "orders", group = "workers", batch = 10, order_by = "key")]
pub async fn work_on_batch_in_order(
    tasks: Vec<Task>,
    deliveries: Vec<Delivery>,
    witness: State<Witness>,
    passes_on: State<PassesOn>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    work_on_batch(tasks, deliveries, witness, passes_on, output).await
}
