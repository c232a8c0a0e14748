//! What user code touches: arguments, registration, and one call.

pub(crate) mod argument;
pub(crate) mod call;
pub(crate) mod callable;
pub(crate) mod description;
pub(crate) mod effects;

mod notice;

pub(crate) mod registration;
pub(crate) mod role;
mod shutdown;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use self::argument::Attempt;
pub use self::argument::{FromCall, State};
pub(crate) use self::call::{Fault, Outcome};
use self::callable::Callable;

pub use self::notice::Notice;

pub use self::shutdown::Shutdown;
use crate::middleware::Layers;
use crate::report::Reporter;
use crate::{Delivery, Options};

/// A function, mounted with its options.
pub(crate) struct Handler {
    pub(crate) options: Options,
    pub(crate) callable: Box<dyn Callable>,
    pub(crate) layers: Option<Layers>,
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
}
