//! Renews leases, on a thread that no handler can block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Group, Lane};
use crate::store::group::GroupStore;
use crate::store::{Result, Store};
use crate::sync::{lock, next_tick};

const MAX_INTERVAL: Duration = Duration::from_secs(5);
const PAGE: usize = 256;

/// Since when, and until when, Redis has answered without a break.
#[derive(Default)]
pub(super) struct Contact(Option<(Instant, Instant)>);

impl Contact {
    fn answered(&mut self, idle: Duration, now: Instant) {
        let since = self.0.filter(|(_, last)| now - *last <= idle / 3).map_or(now, |(since, _)| since);
        self.0 = Some((since, now));
    }

    fn is_due(&self, idle: Duration, now: Instant) -> bool {
        self.0.is_none_or(|(_, last)| now - last >= idle / 8)
    }

    /// After an outage or a stall every live worker's entries look abandoned, until it has had time to renew them.
    pub(super) fn allows_sweep(&self, idle: Duration, now: Instant) -> bool {
        self.0.is_some_and(|(since, last)| now - since >= idle / 2 && now - last <= idle / 3)
    }
}

pub(super) async fn beat(group: Arc<Group>, lane: usize, store: Store) {
    let (lane, idle) = (&group.lanes[lane], group.handler.options.idle);
    let interval = (idle / 3).min(MAX_INTERVAL);
    // A dead socket must be given up while there is still time to renew over a new one.
    let store = lane.store.over(store.with_timeout(interval.max(Duration::from_millis(250))));
    let mut outage = group.outage();
    loop {
        match renew(&group, lane, &store, interval).await {
            Ok(()) => {
                outage.over();
                _ = tokio::time::timeout_at(next_tick(interval / 2), group.table.lanes[lane.index].verify.notified())
                    .await;
            }
            Err(error) => {
                *lock(&lane.contact) = Contact::default();
                outage.failed(&error).await;
            }
        }
    }
}

async fn renew(group: &Group, lane: &Lane, store: &GroupStore, interval: Duration) -> Result<()> {
    let idle = group.handler.options.idle;
    let mut leases = group.table.aging(lane.index, interval, Instant::now());
    leases.sort_unstable_by_key(|(member, _)| *member);
    if leases.is_empty() && lock(&lane.contact).is_due(idle, Instant::now()) {
        store.ping().await?;
        lock(&lane.contact).answered(idle, Instant::now());
    }
    for page in leases.chunk_by(|a, b| a.0.replay == b.0.replay).flat_map(|stream| stream.chunks(PAGE)) {
        let asked = Instant::now();
        let standings = store.renew(page[0].0.replay, page).await?;
        group.table.renewed(lane.index, page, &standings, asked);
        lock(&lane.contact).answered(idle, Instant::now());
    }
    group.table.look_again(lane.index);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_needs_half_of_idle_in_unbroken_contact() {
        let (idle, start, mut contact) = (Duration::from_secs(60), Instant::now(), Contact::default());
        let at = |second| start + Duration::from_secs(second);
        let allowed = [0, 10, 29, 30, 51, 70, 80, 81].map(|second| {
            contact.answered(idle, at(second));
            contact.allows_sweep(idle, at(second))
        });
        assert_eq!(allowed, [false, false, false, true, false, false, false, true]);
        assert!(!contact.allows_sweep(idle, at(102)));
    }
}
