//! Polls Redis in one place, however many pages are open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::chart::History;
use crate::admin::browse::SAMPLE;
use crate::admin::{Finding, IdleSpread, Overview, PendingEntry, Severity, StreamStatus};
use crate::support::lock;
use crate::{Admin, Error};

/// Redis is polled as often as a page refreshes.
const INTERVAL: Duration = Duration::from_secs(5);
const PENDING_ROWS: usize = 10;
/// A poll that is this much later than it usually is has hung.
const HUNG_AFTER: Duration = Duration::from_secs(3);
/// After a change, the next page waits this long for figures that show it.
const CHANGE_PATIENCE: Duration = Duration::from_secs(2);

type Name = (String, String);
type SharedAnswer = Arc<tokio::sync::OnceCell<Arc<Held>>>;

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) last: Option<Arc<Polled>>,
    /// Why the latest poll failed.
    pub(super) error: Option<Arc<Error>>,
}

pub(super) struct Polled {
    /// When the poll began.
    pub(super) at: Instant,
    took: Duration,
    pub(super) overview: Overview,
    pub(super) findings: Vec<Finding>,
}

/// Searching very many keys must not keep the server busy.
fn rest_after(took: Duration) -> Duration {
    INTERVAL.max(took * 10)
}

impl Snapshot {
    pub(super) fn stream(&self, name: &str) -> Option<&StreamStatus> {
        self.last.as_ref()?.overview.streams.iter().find(|it| it.stream == name)
    }

    /// Whether the next poll should have ended by now. With no figures at all, the first one is late.
    pub(super) fn is_stale(&self) -> bool {
        self.last.as_ref().is_none_or(|last| last.at.elapsed() > 3 * last.took + rest_after(last.took) + HUNG_AFTER)
    }
}

pub(super) struct Held {
    pub(super) entries: Vec<PendingEntry>,
    pub(super) spreads: Vec<IdleSpread>,
    /// `None` for another program's group.
    pub(super) idle: Option<Duration>,
}

pub(super) struct Watcher {
    pub(super) admin: Admin,
    snapshot: watch::Sender<Snapshot>,
    histories: Mutex<HashMap<Name, History>>,
    /// Tabs that ask at the same time share one answer.
    held: Mutex<HashMap<Name, (Instant, SharedAnswer)>>,
    changed: Arc<Notify>,
    started: Once,
}

impl Watcher {
    pub(super) fn new(admin: Admin) -> Self {
        let (snapshot, histories, held, changed) = Default::default();
        Self { admin, snapshot, histories, held, changed, started: Once::new() }
    }

    /// Outside a runtime this does nothing, and the first request starts it.
    pub(super) fn start(self: &Arc<Self>) {
        let (Ok(runtime), weak, changed) =
            (tokio::runtime::Handle::try_current(), Arc::downgrade(self), Arc::clone(&self.changed))
        else {
            return;
        };
        let polling = async move {
            while let Some(watcher) = weak.upgrade() {
                let took = watcher.poll().await;
                drop(watcher);
                _ = tokio::time::timeout(rest_after(took), changed.notified()).await;
            }
        };
        self.started.call_once(|| _ = runtime.spawn(polling));
    }

    /// Returns how long it kept the server busy.
    async fn poll(&self) -> Duration {
        let started = Instant::now();
        let polled = async {
            let overview = self.admin.overview().await?;
            let mut findings = self.admin.diagnose(&overview).await?;
            // What a healthy server would lose is no trouble, and a pause or a dead letter is.
            findings.retain(|finding| finding.severity != Severity::Info || finding.group.is_some());
            let of_groups = overview.streams.iter().flat_map(|stream| &stream.groups).flat_map(|group| &group.findings);
            findings.extend(of_groups.filter(|finding| finding.severity == Severity::Notice).cloned());
            findings.sort_by_key(Finding::rank);
            Ok::<_, Error>((findings, overview))
        };
        match polled.await {
            Ok((findings, overview)) => {
                self.record(&overview, started);
                let took = started.elapsed();
                let last = Some(Arc::new(Polled { at: started, took, overview, findings }));
                self.snapshot.send_replace(Snapshot { last, error: None });
                took
            }
            Err(error) => {
                lock(&self.histories).values_mut().for_each(History::interrupt);
                self.snapshot.send_modify(|snapshot| snapshot.error = Some(Arc::new(error)));
                Duration::ZERO
            }
        }
    }

    /// A group that is gone takes its history with it, unless a node that may have it is down.
    fn record(&self, overview: &Overview, at: Instant) {
        let mut histories = lock(&self.histories);
        let mut earlier = std::mem::take(&mut *histories);
        for (stream, group) in overview.streams.iter().flat_map(|it| it.groups.iter().map(move |group| (it, group))) {
            let name = (stream.stream.clone(), group.group.clone());
            let mut history = earlier.remove(&name).unwrap_or_default();
            match stream.error.as_ref().or(group.error.as_ref()) {
                None => history.add(at, group),
                Some(_) => history.interrupt(),
            }
            histories.insert(name, history);
        }
        if !overview.errors.is_empty() {
            earlier.values_mut().for_each(History::interrupt);
            histories.extend(earlier);
        }
    }

    pub(super) async fn snapshot(self: &Arc<Self>) -> Snapshot {
        self.start();
        let is_in = |snapshot: &Snapshot| snapshot.last.is_some() || snapshot.error.is_some();
        _ = tokio::time::timeout(2 * INTERVAL, self.snapshot.subscribe().wait_for(is_in)).await;
        self.snapshot.borrow().clone()
    }

    pub(super) fn history(&self, name: &Name) -> History {
        lock(&self.histories).get(name).cloned().unwrap_or_default()
    }

    pub(super) async fn held(&self, name: &Name) -> Result<Arc<Held>, Error> {
        let answer = {
            let mut known = lock(&self.held);
            known.retain(|_, (since, _)| since.elapsed() < INTERVAL);
            Arc::clone(&known.entry(name.clone()).or_insert_with(|| (Instant::now(), Arc::default())).1)
        };
        let ask = async || {
            let group = self.admin.group(&name.0, &name.1).await?;
            let ((entries, _), spreads) =
                tokio::try_join!(group.pending_page(None, None, PENDING_ROWS), group.idle_spread(SAMPLE as u64, drop))?;
            Ok(Arc::new(Held { entries, spreads, idle: group.idle }))
        };
        answer.get_or_try_init(ask).await.cloned()
    }

    /// Polls at once, so that the next page shows a change. The future waits a moment for that poll to end.
    pub(super) fn poll_now(&self) -> impl Future<Output = ()> + use<> {
        let (since, mut snapshots) = (Instant::now(), self.snapshot.subscribe());
        lock(&self.held).clear();
        self.changed.notify_one();
        let is_newer = move |snapshot: &Snapshot| snapshot.last.as_ref().is_some_and(|last| last.at >= since);
        async move { _ = tokio::time::timeout(CHANGE_PATIENCE, snapshots.wait_for(is_newer)).await }
    }
}
