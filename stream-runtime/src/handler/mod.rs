//! What user code touches: options, arguments, registration, and one call.

pub(crate) mod argument;
pub(crate) mod call;
pub(crate) mod callable;
pub(crate) mod description;
pub(crate) mod effects;
pub(crate) mod middleware;
mod notice;
mod options;
pub(crate) mod registration;
pub(crate) mod role;
mod shutdown;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use self::argument::Attempt;
pub use self::argument::{FromCall, State};
pub(crate) use self::call::{Fault, Outcome};
use self::callable::Callable;
use self::middleware::Pipeline;
pub use self::middleware::{Call, Next};
pub use self::notice::Notice;
pub use self::options::{Limit, Options, Settings};
pub(crate) use self::options::{Mode, Rate};
pub use self::shutdown::Shutdown;
use crate::delivery::Delivery;
use crate::entry::DeadReason;
use crate::report::{EventKind, Reporter};
use crate::retry::Failure;
use crate::retry::verdict::{self, FailureRecord, Verdict};

/// A function, mounted with its options.
pub(crate) struct Handler {
    pub(crate) options: Options,
    pub(crate) callable: Box<dyn Callable>,
    pub(crate) pipeline: Option<Pipeline>,
    /// Whether its runs leave [`effects::Effects`].
    pub(crate) has_effects: bool,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) background_task: Option<BackgroundTask>,
}

/// Starts what an argument needs done beside the runs, such as pruning an inbox.
pub(crate) type BackgroundTask = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

impl Handler {
    pub(crate) fn delivery(&self, attempt: Attempt<'_>) -> Delivery {
        attempt.delivery(self.callable.key(attempt.entry))
    }

    /// Counts and logs a fault.
    pub(crate) fn report(&self, attempt: Attempt<'_>, fault: &Fault) {
        let (id, attempt) = (attempt.entry.id(), attempt.number);
        match fault {
            Fault::Undecodable(error) => {
                self.reporter.emit(EventKind::Undecodable { id, error: error.without_values() })
            }
            Fault::Failed(kind, error) => {
                let error = verdict::error_text(error);
                self.reporter.emit(EventKind::Failed { id, attempt, kind: *kind, error: error.clone() });
                if attempt >= self.options.alert_after {
                    self.reporter.emit(EventKind::Alert { id, attempt, error });
                }
            }
        }
    }

    /// Adds a fault to the entry's record, and decides between a retry and a dead letter.
    pub(crate) fn judge_fault(&self, attempt: Attempt<'_>, fault: &Fault, record: &mut FailureRecord) -> Verdict {
        if record.is_too_deadly_to_decode(self.options.max_retries) {
            record.error = "the process died each time it decoded or judged this entry".to_owned();
            return Verdict::dead_letter(DeadReason::Crashed, &attempt.delivery(None));
        }
        let delivery = self.delivery(attempt);
        match fault {
            Fault::Undecodable(error) => {
                record.error = verdict::error_text(error);
                Verdict::dead_letter(DeadReason::Undecodable, &delivery)
            }
            Fault::Failed(kind, error) => {
                let failure = Failure::new(&delivery, error).with_kind(*kind);
                verdict::judge(&failure, record, &*self.options.retry, self.options.max_retries)
            }
        }
    }
}
