//! Shares the breaker with the group's other processes, and asks Redis for the trials of an open one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::partition::{Group, GroupConsumer};
use crate::consume::drive::context::poll_interval;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{BreakerNews, Duty, Evidence, JobId, Wakeup, weight};
use crate::report::GateState;
use crate::store::{BreakerAnswer, BreakerStep, EntriesLeft, Result};

/// Another process may begin a trial once the one that has it has been silent for this long, or for `idle`.
const MAX_TRIAL_LEASE: Duration = Duration::from_secs(10);

pub(super) async fn follow_breaker(consumer: Arc<GroupConsumer>) {
    let Group { handler, engine, .. } = &*consumer.group;
    let poll = poll_interval(handler.options.idle);
    handler.reporter.until_started().await;
    let tell = |news| engine.with(|engine| engine.handle_breaker(news));
    // If the breaker's node is down at the start, the partitions on other nodes must still run.
    let first_look = consumer.step_breaker(BreakerStep::Look).await;
    tell(BreakerNews::IsOpen(first_look.is_ok_and(|answer| answer != BreakerAnswer::Closed), Instant::now()));
    loop {
        let (woken, duty) = (engine.signal(Wakeup::Breaker).notified(), engine.with(|engine| engine.poll_breaker()));
        let answer = until_ok!(handler, consumer.do_duty(&duty)).await;
        tell(BreakerNews::IsOpen(answer != BreakerAnswer::Closed, Instant::now()));
        handler.reporter.set_gate(GateState::BreakerOpen, answer != BreakerAnswer::Closed);
        if let BreakerAnswer::Open { tolerance, .. } = answer {
            tell(BreakerNews::OpenedAfter(tolerance, Instant::now()));
        }
        if let BreakerAnswer::Open { failed_trials, .. } = answer
            && !engine.with(|engine| engine.gate.breaker().is_in_round(failed_trials))
        {
            tell(BreakerNews::Round { failed_trials, waiting: consumer.count_waiting().await });
        }
        let pause = match (duty, answer) {
            (Duty::Open(alert), BreakerAnswer::OpenedByUs) => {
                handler.reporter.emit(*alert);
                continue;
            }
            (Duty::EndTrial { .. }, _) | (_, BreakerAnswer::Skip) => continue,
            (Duty::AskForTrial(_), BreakerAnswer::Open { wait, .. }) if !wait.is_zero() => wait.min(poll),
            // The poll wakes this task if another process opens the breaker.
            (Duty::Look, BreakerAnswer::Closed) => Duration::MAX,
            _ => poll,
        };
        _ = timeout(pause, woken).await;
    }
}

impl GroupConsumer {
    async fn step_breaker(&self, step: BreakerStep) -> Result<BreakerAnswer> {
        let tolerance = self.group.engine.with(|engine| engine.gate.breaker().tolerance());
        self.partitions[0]
            .store
            .step_breaker(step, self.group.handler.options.idle.min(MAX_TRIAL_LEASE), tolerance)
            .await
    }

    async fn do_duty(&self, duty: &Duty) -> Result<BreakerAnswer> {
        let step = match *duty {
            Duty::Look => return self.look().await,
            Duty::AskForTrial(id) => return self.ask_for_trial(id).await,
            Duty::EndTrial { evidence: Evidence::Works, .. } => return self.close_breaker().await,
            Duty::EndTrial { evidence: Evidence::Fails { .. }, uses_attempts: false } => BreakerStep::Failed,
            // The retry policy's own waits space the trials that use attempts.
            Duty::EndTrial { .. } => BreakerStep::Release,
            Duty::Open(_) => BreakerStep::Open,
            Duty::RenewTrial => BreakerStep::Renew,
        };
        self.step_breaker(step).await
    }

    async fn look(&self) -> Result<BreakerAnswer> {
        match self.step_breaker(BreakerStep::Look).await? {
            BreakerAnswer::Open { .. } if self.entries_left().await? == EntriesLeft::None => self.close_breaker().await,
            answer => Ok(answer),
        }
    }

    async fn ask_for_trial(&self, id: JobId) -> Result<BreakerAnswer> {
        let store = &self.partitions[id.partition].store;
        let step = match store.was_tried(id.entry_ref).await? {
            false => BreakerStep::AskWithUntried,
            true if self.entries_left().await? == EntriesLeft::Untried => BreakerStep::AskWithTried,
            true => BreakerStep::AskWithOnlyTriedLeft,
        };
        let answer = self.step_breaker(step).await?;
        if answer == BreakerAnswer::Granted {
            store.mark_tried(id.entry_ref).await?;
            let news = BreakerNews::Granted { id, uses_attempts: step == BreakerStep::AskWithOnlyTriedLeft };
            self.group.engine.with(|engine| engine.handle_breaker(news));
        } else if answer == BreakerAnswer::Skip {
            self.group.engine.with(|engine| engine.handle_breaker(BreakerNews::TriedBefore(id)));
        }
        Ok(answer)
    }

    /// A partition that is out of reach counts as empty, so that the others go on.
    async fn count_waiting(&self) -> u64 {
        let loads = join_all(Vec::from_iter(self.partitions.iter().map(|it| it.store.measure_room()))).await;
        loads.into_iter().flatten().map(|load| load.entries * weight(load.mean_size)).sum()
    }

    async fn entries_left(&self) -> Result<EntriesLeft> {
        let mut left = EntriesLeft::None;
        for partition in &self.partitions {
            left = left.max(partition.store.entries_left().await?);
            if left == EntriesLeft::Untried {
                break;
            }
        }
        Ok(left)
    }

    /// The record of tried entries expires by itself, so a partition that is out of reach does not delay this.
    async fn close_breaker(&self) -> Result<BreakerAnswer> {
        let answer = self.step_breaker(BreakerStep::Close).await?;
        join_all(Vec::from_iter(self.partitions.iter().map(|it| it.store.forget_tried()))).await;
        Ok(answer)
    }
}
