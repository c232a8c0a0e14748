//! What holds a handler's runs back for the sake of the service that it calls: its rate, its limit and throttles. Groups
//! and cursors share it.

mod allowance;
mod demand;
mod limiter;
mod line;
mod throttle;
mod total;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::sleep_until;

pub(crate) use self::limiter::Limiter;
use self::limiter::Pass;
use self::line::Share;
use self::throttle::Throttle;
use self::total::Total;

use super::outage::until_ok;
use super::supervisor::Task;
use crate::handler::Handler;
use crate::store::GroupStore;
use crate::support::{OnDrop, next_tick};
use crate::{GateState, Limit};

const REPORT_INTERVAL: Duration = Duration::from_millis(800);
/// While no run waits, the record for operating tools is renewed only after this many intervals.
const QUIET_POLLS: u32 = 25;

/// By the names that the builder has given them.
pub(crate) type Limits = BTreeMap<String, Arc<Limiter>>;

/// One handler's part in a rate or a limit.
struct Member {
    limiter: Arc<Limiter>,
    share: Mutex<Share>,
}

pub(super) struct Flow {
    handler: Arc<Handler>,
    partitions: Vec<GroupStore>,
    rate: Option<Member>,
    total: Option<(Member, Total)>,
    limit: Option<Member>,
    throttle: Throttle,
    /// How many runs wait for a permit.
    waiting: AtomicUsize,
}

/// Lets one run start now. It holds the run's slots in its group and its limit until it is dropped.
pub(super) struct Permit {
    _passes: [Option<Pass>; 2],
}

impl Flow {
    /// `on_throttle` is called at once whenever a throttle begins or ends.
    pub(super) fn new(
        handler: &Arc<Handler>,
        (limits, heartbeats): (&Limits, impl Fn(&GroupStore) -> GroupStore),
        partitions: Vec<GroupStore>,
        on_throttle: impl Fn(bool) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let options = &handler.options;
        let member = |limiter| Member { limiter, share: Mutex::new(Share::new(options.weight.unwrap_or(1))) };
        let own_rate =
            |rate| Limiter::new(Limit { concurrency: None, rate: Some(rate) }, partitions[0].keys.rate.clone(), None);
        let rate = options.rate.map(own_rate).map(member);
        let limit = options.limit.as_ref().and_then(|name| limits.get(name)).cloned().map(member);
        let total = options.total_concurrency.map(|slots| Total::new(slots, heartbeats(&partitions[0])));
        let total = total.map(|total| (member(Arc::clone(&total.limiter)), total));
        let throttle = Throttle::new(on_throttle);
        // The limit may be throttled already, and no run may start before Redis has been asked.
        if limit.is_some() {
            throttle.begin(None);
        }
        Arc::new(Self { handler: Arc::clone(handler), partitions, rate, total, limit, throttle, waiting: 0.into() })
    }

    pub(super) fn tasks(self: &Arc<Self>) -> Vec<Task> {
        let mut tasks = vec![Task::new("throttle", self, async |flow| {
            flow.throttle.follow(&flow.handler, &flow.partitions, flow.limit_throttle_key()).await
        })];
        if self.rate.is_some() || self.limit.is_some() {
            tasks.push(Task::new("rate", self, async |flow| {
                let drive = async |member: &Option<Member>| {
                    if let Some(member) = member {
                        member.limiter.drive(&flow.handler, &flow.partitions[0].store).await;
                    }
                };
                tokio::join!(drive(&flow.rate), drive(&flow.limit));
            }));
        }
        if self.handler.options.needs_permits() {
            tasks.push(Task::new("gate report", self, Self::report_waits));
        }
        if self.total.is_some() {
            let keep_share = async |flow: Arc<Self>| {
                if let Some((_, total)) = &flow.total {
                    total.keep_share(&flow.handler).await;
                }
            };
            tasks.push(Task::new("total concurrency", self, keep_share).on_heartbeat_thread());
        }
        tasks
    }

    pub(super) async fn leave(&self) {
        if let Some((_, total)) = &self.total {
            total.leave().await;
        }
    }

    pub(super) fn limit_throttle_key(&self) -> Option<&str> {
        self.limit.as_ref()?.limiter.throttle_key.as_deref()
    }

    #[inline]
    pub(super) fn is_throttled(&self) -> bool {
        self.throttle.is_on()
    }

    pub(super) async fn until_not_throttled(&self) {
        self.throttle.until(false).await;
    }

    /// Takes what a poll of the group's keys has found.
    pub(super) fn note_poll(&self, is_throttled: bool) {
        if is_throttled {
            self.throttle.begin(None);
        }
    }

    /// Begins a throttle that a run here has asked for.
    pub(super) fn throttle(&self, time: Duration) {
        self.throttle.begin(Some(time));
    }

    /// Waits until the rate and the limit both let a run start. `last` is the permit of the caller's last run.
    pub(super) async fn permit(&self, mut last: Option<Permit>) -> Permit {
        self.waiting.fetch_add(1, Relaxed);
        let (_waiting, mut passes) = (OnDrop(|| _ = self.waiting.fetch_sub(1, Relaxed)), [None, None, None]);
        // The rate comes first, so that no slot of the limit stands unused while this run waits for it.
        for (member, pass) in
            [self.rate.as_ref(), self.total.as_ref().map(|it| &it.0), self.limit.as_ref()].into_iter().zip(&mut passes)
        {
            if let Some(Member { limiter, share }) = member {
                let joined = limiter.join(share);
                drop(last.take());
                *pass = Some((limiter, joined.await));
            }
        }
        while let Some((limiter, pass)) = passes.iter_mut().flatten().find(|(_, pass)| pass.has_expired(Instant::now()))
        {
            limiter.renew(pass).await;
        }
        let [_, of_group, of_limit] = passes.map(|it| it.map(|(_, pass)| pass));
        Permit { _passes: [of_group, of_limit] }
    }

    /// Tells listeners, metrics and operating tools whether runs wait.
    async fn report_waits(self: Arc<Self>) {
        let (reporter, limit) = (&self.handler.reporter, self.limit_throttle_key().unwrap_or_default());
        for poll in (0..QUIET_POLLS).cycle() {
            let is_full = self.limit.iter().chain(self.total.as_ref().map(|it| &it.0)).any(|it| it.limiter.is_full());
            let reason = (self.waiting.load(Relaxed) > 0).then_some(if is_full {
                GateState::AtLimit
            } else {
                GateState::AtRate
            });
            reason.inspect(|reason| reporter.set_gate(*reason, true));
            let others = [GateState::AtLimit, GateState::AtRate].into_iter().filter(|other| reason != Some(*other));
            others.for_each(|other| reporter.set_gate(other, false));
            if poll == 0 || reason.is_some() {
                until_ok!(self.handler, self.partitions[0].record_wait(limit, reason.map_or("", GateState::as_str)))
                    .await;
            }
            sleep_until(next_tick(REPORT_INTERVAL)).await;
        }
    }
}
