//! Notices what other processes and operators have done, and shows Redis that this consumer is alive.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::time::sleep_until;

use super::partition::Partition;
use crate::consume::drive::context::poll_interval;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{BreakerNews, Wakeup};
use crate::report::GateState;
use crate::store::{Polled, Result};
use crate::support::next_tick;

pub(super) async fn watch(partition: Arc<Partition>) {
    let Partition { group, store, index, .. } = &*partition;
    let (handler, idle, mut next_cleanup) = (&group.handler, store.terms.idle, Instant::now());
    // Of the ordered partitions that others own, two are enough to see a process join or leave, and to show in `status`.
    let is_always_watched = [0, group.origins.len() - 1].contains(index);
    let watching = async {
        handler.reporter.until_started().await;
        loop {
            let mut poll_and_clean_up = async || -> Result<()> {
                let polled = poll(&partition).await?;
                if polled.has_key_records || polled.has_slots {
                    store.forget_keys().await?;
                }
                if next_cleanup <= Instant::now() {
                    store.remove_stale_consumers().await?;
                    partition.stream.forget_old_records().await?;
                    next_cleanup = Instant::now() + idle / 2;
                }
                Ok(())
            };
            group.engine.with(|engine| engine.handle_tick(Instant::now()));
            if is_always_watched || !group.engine.with(|engine| engine.gate.is_closed(*index)) {
                until_ok!(handler, poll_and_clean_up()).await;
            }
            sleep_until(next_tick(poll_interval(idle))).await;
        }
    };
    group.stop.unless_begun(watching).await;
}

/// Passes on what the poll finds. That also measures the round trip.
pub(super) async fn poll(Partition { group, index, stream, recovery, .. }: &Partition) -> Result<Polled> {
    let polled = stream.poll(&group.flow).await?;
    group.engine.with(|engine| {
        engine.pace.measured_round_trip(polled.round_trip);
        engine.handle_pause(*index, polled.is_paused);
        engine.gate.keys.handle_poll(*index, polled.has_key_records);
        if polled.has_due_times {
            engine.turns.handle_due_times_seen(*index);
            recovery.due_time_changed.notify_one();
        }
        // While a breaker is open, its own task follows it.
        if *index == 0 && !engine.gate.breaker().is_open() {
            match polled.is_breaker_open {
                true => group.engine.signal(Wakeup::Breaker).notify_waiters(),
                false => engine.handle_breaker(BreakerNews::IsOpen(false, Instant::now())),
            }
        }
    });
    if polled.has_old_format {
        recovery.has_old_format.store(true, Relaxed);
        recovery.due_time_changed.notify_one();
    }
    if polled.is_being_dealt {
        group.is_being_dealt.send_replace(());
    }
    if *index == 0 {
        group.handler.reporter.set_gate(GateState::Paused, polled.is_paused);
    }
    Ok(polled)
}
