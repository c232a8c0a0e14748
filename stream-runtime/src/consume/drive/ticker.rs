//! Adds an entry at each time of a handler's cron. Every process tries, and Redis lets one win.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::consume::drive::outage::until_ok;
use crate::consume::drive::supervisor::Task;
use crate::cron::Cron;
use crate::handler::Handler;
use crate::report::EventKind;
use crate::store::{CronRecord, GroupStore, Result, ScheduleStore};

/// Our clock may drift from the server's, so a long wait is measured again.
const MAX_SLEEP: Duration = Duration::from_secs(60);

struct Ticker {
    handler: Arc<Handler>,
    store: ScheduleStore,
    cron: Cron,
}

pub(super) fn task(handler: &Arc<Handler>, group: &GroupStore) -> Option<Task> {
    let (cron, store) = (handler.options.parse_cron().ok()??, ScheduleStore::new(&group.store, &group.keys.stream));
    Some(Task::new("ticker", &Arc::new(Ticker { handler: Arc::clone(handler), store, cron }), Ticker::run))
}

impl Ticker {
    async fn run(self: Arc<Self>) {
        self.handler.reporter.until_started().await;
        let started = until_ok!(self.handler, self.store.now()).await;
        loop {
            tokio::time::sleep(until_ok!(self.handler, self.step(started)).await).await;
        }
    }

    /// Returns how long to wait for the next step.
    async fn step(&self, started: u64) -> Result<Duration> {
        let (recorded, now) = tokio::try_join!(self.store.read_cron(), self.store.now())?;
        let (expression, zone) = self.cron.text();
        let reached = recorded.as_ref().and_then(|record| record.last);
        let is_ours =
            recorded.as_ref().is_some_and(|record| (&*record.expression, &*record.zone) == (expression, zone));
        let earlier =
            recorded.filter(|_| !is_ours).and_then(|record| Cron::parse(&record.expression, &record.zone).ok());
        let earlier = if is_ours { Some(&self.cron) } else { earlier.as_ref() };
        let (tick, next) =
            (self.cron.due(reached.unwrap_or(started), now, earlier, started), self.cron.next_after(now));
        if tick.is_some() || !is_ours {
            let (expression, zone) = (expression.to_owned(), zone.to_owned());
            let record = CronRecord { expression, zone, last: reached.max(Some(now)), next };
            if !self.store.tick(reached, &record, tick).await? {
                return Ok(Duration::ZERO);
            }
            if let Some((time, missed)) = tick {
                self.handler
                    .reporter
                    .emit(EventKind::Ticked { time: UNIX_EPOCH + Duration::from_millis(time), missed });
            }
        }
        Ok(next.map_or(MAX_SLEEP, |next| Duration::from_millis(next.saturating_sub(now)).min(MAX_SLEEP)))
    }
}
