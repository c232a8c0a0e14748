//! A handler with steps, whose body each test supplies.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use stream_runtime::{Builder, Delivery, HandlerError, State, Steps, stream_handler};

use crate::journal::{Journal, Note};
use crate::task::{Task, Witness};
use crate::wait::ms;
use crate::worker::Setup;

pub type Outcome = Result<(), HandlerError>;

/// One run of the handler.
pub struct Flow {
    pub task: Task,
    pub delivery: Delivery,
    pub steps: Steps,
    journal: Journal,
}

impl Flow {
    /// Notes `> text`, and returns how often that has been noted.
    pub fn say(&self, text: impl std::fmt::Display) -> usize {
        let line = format!("> {text}");
        self.journal.note(Note::Line(line.clone()));
        self.journal.lines(&line).iter().filter(|it| **it == line).count()
    }

    /// A step that says its name, and fails the first so many times.
    pub async fn step(&self, name: &str, failures: usize) -> Outcome {
        self.steps.run(name, async |_| if self.say(name) <= failures { Err("declined") } else { Ok(()) }).await
    }

    /// Waits for the entry's `gate`.
    pub async fn pass_gate(&self) {
        while self.task.gate.as_ref().is_some_and(|gate| !gate.exists()) {
            tokio::time::sleep(ms(5)).await;
        }
    }
}

impl Journal {
    /// What all flows have said, in order.
    pub fn said(&self) -> Vec<String> {
        self.lines("> ").iter().filter_map(|line| line.strip_prefix("> ").map(str::to_owned)).collect()
    }
}

#[derive(Clone)]
struct Body(Arc<dyn Fn(Flow) -> BoxFuture<'static, Outcome> + Send + Sync>);

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "n")]
async fn follow(task: Task, delivery: Delivery, steps: Steps, body: State<Body>, witness: State<Witness>) -> Outcome {
    (body.0.0)(Flow { task, delivery, steps, journal: witness.journal.clone() }).await
}

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "n", order_by = "key")]
async fn follow_in_order(
    task: Task,
    delivery: Delivery,
    steps: Steps,
    body: State<Body>,
    witness: State<Witness>,
) -> Outcome {
    follow(task, delivery, steps, body, witness).await
}

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "n", key = "key")]
async fn follow_in_turns(
    task: Task,
    delivery: Delivery,
    steps: Steps,
    body: State<Body>,
    witness: State<Witness>,
) -> Outcome {
    follow(task, delivery, steps, body, witness).await
}

impl Setup {
    /// Its idempotency key is the payload's `n`.
    pub fn flow<F>(&self, journal: &Journal, body: impl Fn(Flow) -> F + Send + Sync + 'static) -> Builder
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let builder = self.bare(&self.url, journal).state(Body(Arc::new(move |flow| Box::pin(body(flow)))));
        match self {
            Self { ordered: true, .. } => builder.register_with(follow_in_order, |it| self.options(it)),
            Self { fair: true, .. } => builder.register_with(follow_in_turns, |it| self.options(it)),
            _ => builder.register_with(follow, |it| self.options(it)),
        }
    }
}
