//! What a handler leaves undone until every middleware around it has succeeded too.

use std::sync::{Arc, Mutex};

use crate::codec::Outputs;
use crate::middleware::Running;
use crate::publish::Output;
use crate::steps::session::Session;
use crate::support::lock;

/// Belongs to one run. If the run fails, dropping it rolls an inbox back and forgets the outputs.
#[derive(Clone, Default)]
pub struct Effects(Arc<Mutex<Undone>>);

#[derive(Default)]
struct Undone {
    last_step: Option<Running>,
    outputs: Outputs,
    session: Option<Arc<Session>>,
}

impl Effects {
    pub(super) fn new(session: Option<Arc<Session>>) -> Self {
        Self(Arc::new(Mutex::new(Undone { session, ..Undone::default() })))
    }

    pub(super) fn session(&self) -> Option<Arc<Session>> {
        lock(&self.0).session.clone()
    }

    /// Makes this the last step of the run.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn end_with(&self, step: impl Future<Output = Result<(), crate::HandlerError>> + Send + 'static) {
        lock(&self.0).last_step = Some(Box::pin(step));
    }

    /// Takes the output of a handler that has succeeded.
    pub(super) fn keep(&self, output: Output) {
        lock(&self.0).outputs = output.noted;
    }

    pub(super) fn take_outputs(&self) -> Option<Arc<Outputs>> {
        Some(std::mem::take(&mut lock(&self.0).outputs)).filter(|it| !it.messages.is_empty()).map(Arc::new)
    }

    /// The whole run: the handler inside its middleware, and then the last step.
    pub(super) fn after(self, running: Running) -> Running {
        if let Some(session) = self.session() {
            return session.around(running);
        }
        Box::pin(async move {
            running.await?;
            let Some(last_step) = lock(&self.0).last_step.take() else { return Ok(()) };
            last_step.await
        })
    }
}
