//! What the consumers of one runtime share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::flow::Limits;
use crate::consume::engine::renewal_timeout;
use crate::handler::Handler;
use crate::store::{GroupStore, Keys, Store};

/// Lets a process see within 1 s what another has done: a pause, a throttle, or a retry that is due.
const LONGEST_POLL: Duration = Duration::from_millis(800);

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) store: Store,
    /// Separate connections for renewals, which must not wait behind other commands.
    pub(crate) heartbeats: Store,
    pub(crate) consumer_name: String,
    pub(crate) channel_prefix: String,
    /// Has one permit. A process runs one suspect at a time, so that a crash can be charged to that entry.
    pub(crate) suspect_permit: Arc<Semaphore>,
    pub(crate) limits: Arc<Limits>,
}

impl Context {
    /// Handlers are spread over four connections to each node, so that a process can use several cores for them.
    pub(crate) fn store_for(&self, handler: &str) -> Store {
        self.store.shared_by(handler, handler.bytes().map(usize::from).sum::<usize>() % 4)
    }

    pub(super) fn group_store(&self, Handler { options, reporter, .. }: &Handler, keys: &Keys) -> GroupStore {
        let mut store = GroupStore::new(
            self.store_for(reporter.origin.handler),
            keys.clone(),
            &self.consumer_name,
            options.terms(),
        );
        let of_limit = options
            .limit
            .as_ref()
            .and_then(|name| Some(format!("{} for the limit {name}", self.limits.get(name)?.rate?)));
        let rates = Vec::from_iter(options.rate.map(|rate| rate.to_string()).into_iter().chain(of_limit));
        let redact =
            Some(&options.redact).filter(|names| !names.is_empty()).map(|names| serde_json::json!(names).to_string());
        store.notes = Arc::new([
            ("redact", redact.unwrap_or_default()),
            ("rate", rates.join(", and ")),
            ("cron", options.cron.clone().unwrap_or_default()),
        ]);
        store
    }

    /// A timeout closes its connection, so handlers share one only if their timeouts are about the same.
    pub(super) fn for_heartbeats(&self, store: &GroupStore) -> GroupStore {
        let timeout = renewal_timeout(store.terms.idle);
        store.over(
            self.heartbeats.shared_by("heartbeat", (timeout.as_millis() / 250).ilog2() as usize).with_timeout(timeout),
        )
    }
}

pub(super) fn poll_interval(idle: Duration) -> Duration {
    (idle / 8).min(LONGEST_POLL)
}
