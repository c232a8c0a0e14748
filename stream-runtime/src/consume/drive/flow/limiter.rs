//! One rate or limit in this process: the lock, the timer and the commands around its pure [`Line`].

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::OptionFuture;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep_until;

use super::demand::Demand;
use super::line::{Admitted, Line, Share};
use crate::consume::drive::outage::until_ok;
use crate::handler::Handler;
use crate::limit::Limit;
use crate::limit::Rate;
use crate::store::{LimitKeys, Reservation, Store};
use crate::support::lock;

type Waiter = oneshot::Sender<Pass>;

pub(crate) struct Limiter {
    line: Mutex<Line<Waiter>>,
    pub(crate) rate: Option<Rate>,
    rate_key: String,
    /// Only a named limit has one.
    pub(super) throttle_key: Option<String>,

    began_waiting_for_rate: Notify,
    /// Each of its handlers has a task for [`Self::drive`], and the one that holds this does the work.
    driver: tokio::sync::Mutex<()>,
    /// For slots that Redis deals out.
    pub(super) demand: Demand,
}

/// Lets one run start. Dropping it frees its slot.
pub(super) struct Pass {
    slot_of: Option<Arc<Limiter>>,
    expires: Option<Instant>,
}

impl Pass {
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.expires.is_some_and(|expires| expires < now)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Some(limiter) = self.slot_of.take() {
            limiter.with(Line::free_slot);
        }
    }
}

impl Limiter {
    pub(crate) fn named(name: &str, limit: Limit, store: &Store) -> Arc<Self> {
        let LimitKeys { rate, throttle } = LimitKeys::new(&store.prefix().full(name));
        Self::new(limit, rate, Some(throttle))
    }

    pub(super) fn new(limit: Limit, rate_key: String, throttle_key: Option<String>) -> Arc<Self> {
        let (line, began_waiting_for_rate) = (Mutex::new(Line::new(limit)), Notify::new());
        Arc::new(Self {
            line,
            rate: limit.rate,
            rate_key,
            throttle_key,
            began_waiting_for_rate,
            driver: Default::default(),
            demand: Demand::default(),
        })
    }

    /// Changes the line, and then lets every run through that may start.
    pub(super) fn with<T>(self: &Arc<Self>, change: impl FnOnce(&mut Line<Waiter>) -> T) -> T {
        let (mut line, now) = (lock(&self.line), Instant::now());
        let (was_waiting, result) = (line.waits_for_rate(), change(&mut line));
        let admitted = Vec::from_iter(std::iter::from_fn(|| line.poll_admitted(Waiter::is_closed, now)));
        if !was_waiting && line.waits_for_rate() {
            self.began_waiting_for_rate.notify_one();
        }
        self.demand.note(line.usage());
        // A pass that nobody takes frees its slot, which takes the lock.
        drop(line);
        for Admitted { waiter, took_slot, expires } in admitted {
            _ = waiter.send(Pass { slot_of: took_slot.then(|| Arc::clone(self)), expires });
        }
        result
    }

    /// Joins the line at once. The caller may then free its last slot without losing its place.
    pub(super) fn join(self: &Arc<Self>, share: &Mutex<Share>) -> impl Future<Output = Pass> + use<> {
        let (waiter, pass) = oneshot::channel();
        self.with(|line| line.join(&mut lock(share), waiter));
        receive(pass)
    }

    /// Gives an expired pass a new start time. It keeps its slot meanwhile.
    pub(super) async fn renew(self: &Arc<Self>, expired: &mut Pass) {
        let (waiter, pass) = oneshot::channel();
        self.with(|line| line.join_with_slot(waiter));
        expired.expires = receive(pass).await.expires;
    }

    pub(super) fn is_full(&self) -> bool {
        lock(&self.line).is_full()
    }

    /// Lets runs through at their start times, and meanwhile reserves the next ones. Never returns.
    pub(super) async fn drive(self: &Arc<Self>, handler: &Handler, store: &Store) {
        let (_driver, mut reserving) = (self.driver.lock().await, None);
        loop {
            self.with(|_| {});
            let next_chance = {
                let (mut line, now) = (lock(&self.line), Instant::now());
                if reserving.is_none() {
                    reserving = line.poll_reservation(now).map(|it| Box::pin(self.reserve(it, handler, store)));
                }
                line.next_chance(now)
            };
            tokio::select! {
                Some(()) = OptionFuture::from(reserving.as_mut()) => reserving = None,
                Some(()) = OptionFuture::from(next_chance.map(|time| sleep_until(time.into()))) => {}
                () = self.began_waiting_for_rate.notified() => {}
            }
        }
    }

    async fn reserve(&self, wanted: Reservation, handler: &Handler, store: &Store) {
        let ask = async || {
            let asked = Instant::now();
            store.reserve(&self.rate_key, wanted).await.map(|answer| (answer, (asked, Instant::now())))
        };
        let (answer, times) = until_ok!(handler, ask()).await;
        if let Some(allowance) = &mut lock(&self.line).allowance {
            allowance.handle_reserved(wanted.count, answer, times, fastrand::f64());
        }
    }
}

async fn receive(pass: oneshot::Receiver<Pass>) -> Pass {
    match pass.await {
        Ok(pass) => pass,
        // The line is dropped only with its last handler.
        Err(_) => std::future::pending().await,
    }
}
