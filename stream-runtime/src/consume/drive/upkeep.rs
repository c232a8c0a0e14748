//! The slow duties beside a consumer: gauges, the age alert, a cron, and retention. One that nobody asked for sends nothing.

use std::sync::Arc;
use std::time::Duration;

use super::supervisor::Task;
use crate::consume::drive::outage::until_ok;
use crate::handler::Handler;
use crate::report::{EventKind, Gauges};
use crate::store::{Figures, GroupStore, Result, Trimmed};

const MAX_INTERVAL: Duration = Duration::from_secs(15);

struct Upkeep {
    handler: Arc<Handler>,
    partitions: Vec<GroupStore>,
}

pub(super) fn tasks(handler: &Arc<Handler>, partitions: Vec<GroupStore>) -> Vec<Task> {
    let mut tasks =
        Vec::from_iter(handler.background_task.clone().map(|start| Task::new("background", handler, move |_| start())));
    #[cfg(feature = "cron")]
    tasks.extend(super::ticker::task(handler, &partitions[0]));
    let upkeep = Arc::new(Upkeep { handler: Arc::clone(handler), partitions });
    tasks.extend([Task::new("gauges", &upkeep, Upkeep::measure), Task::new("retention", &upkeep, Upkeep::trim)]);
    tasks
}

impl Upkeep {
    async fn rest(&self) {
        let options = &self.handler.options;
        tokio::time::sleep((options.idle.min(options.alert_age.unwrap_or(Duration::MAX)) / 4).min(MAX_INTERVAL)).await;
    }

    async fn measure(self: Arc<Self>) {
        let Handler { options, reporter, .. } = &*self.handler;
        let (gauges, mut was_overdue) = (Gauges::new(&reporter.origin), false);
        // A partition's last figures stand while its node is away.
        let mut figures = vec![Figures::default(); self.partitions.len()];
        reporter.until_started().await;
        while gauges.are_recorded() || options.alert_age.is_some() {
            let mut measure_once = async || {
                let mut result = Ok(());
                for (store, last) in self.partitions.iter().zip(&mut figures) {
                    result = store.figures().await.map(|fresh| *last = fresh.unwrap_or(*last)).and(result);
                }
                let sum = figures.iter().copied().fold(Figures::default(), Figures::plus);
                gauges.set(
                    [sum.backlog, sum.lag, sum.pending, sum.waiting, sum.set_aside, sum.dead, sum.staged, sum.overdue],
                    [sum.oldest_unread, sum.oldest_pending, sum.oldest_staged],
                );
                let age = sum.oldest_unread.max(sum.oldest_pending).unwrap_or_default();
                let is_overdue = options.alert_age.is_some_and(|limit| age > limit);
                if !std::mem::replace(&mut was_overdue, is_overdue) && is_overdue {
                    reporter.emit(EventKind::Overdue { age });
                }
                result
            };
            until_ok!(self.handler, measure_once()).await;
            self.rest().await;
        }
        std::future::pending().await
    }

    async fn trim(self: Arc<Self>) {
        let mut last_held_by = None;
        self.handler.reporter.until_started().await;
        loop {
            until_ok!(self.handler, self.trim_once(&mut last_held_by)).await;
            self.rest().await;
        }
    }

    /// A partition that is out of reach does not keep the others from being trimmed.
    async fn trim_once(&self, last_held_by: &mut Option<String>) -> Result<()> {
        let (options, mut sum, mut result) = (&self.handler.options, Trimmed::default(), Ok(()));
        for GroupStore { store, keys, .. } in &self.partitions {
            let windows =
                [(options.retention, &keys.stream, &*keys.group), (options.dead_letter_retention, &keys.dead, "")];
            for (window, stream, required_reader) in windows {
                result = store
                    .trim_to(stream, window.limits(), required_reader)
                    .await
                    .map(|trimmed| sum.add(trimmed))
                    .and(result);
            }
        }
        if sum.removed > 0 || sum.held_by != *last_held_by {
            last_held_by.clone_from(&sum.held_by);
            self.handler.reporter.emit(EventKind::RetentionApplied { removed: sum.removed, held_by: sum.held_by });
        }
        result
    }
}
