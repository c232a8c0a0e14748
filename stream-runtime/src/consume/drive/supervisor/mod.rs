//! Owns every task of one consumer: starts them, restarts one that dies, and stops them all in one sequence.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::entry::EntryId;
use crate::report::{EventKind, Reporter};
use crate::support::{GuardedFuture, STOP_PATIENCE, Stop, lock};

/// After this many deaths of one task in a row, the runtime stops calling itself alive.
const MAX_DEATHS: u32 = 5;
/// A task that has run for this long starts its count of deaths again.
const HEALTHY_RUN: Duration = Duration::from_secs(60);
/// The pause before a restart is this for each death in a row.
const RESTART_PAUSE: Duration = Duration::from_millis(50);
/// Past the grace period, a stop gives up once Redis has settled nothing for this long.
const HAND_BACK_TIME: Duration = Duration::from_secs(1);

/// What the [`Supervisor`] needs from a consumer. The methods from `begin_stop` on are the steps of a stop, in order.
pub(crate) trait Consumer: Send + Sync {
    /// What it runs from the start. A consumer spawns nothing itself.
    fn tasks(self: Arc<Self>) -> Vec<Task>;

    /// Waits until it needs one more task, which then runs until the very end of a stop.
    fn next_task(self: Arc<Self>) -> BoxFuture<'static, Task> {
        Box::pin(std::future::pending())
    }

    /// How many entries it holds, and how many of those are running.
    fn load(&self) -> (usize, usize);

    /// Waits until it has nothing to do, and then asks Redis. If nothing is unread, pending, waiting or staged
    /// there, it returns a counter that any later work changes.
    fn check_drained(&self) -> BoxFuture<'_, Option<u64>>;

    /// Gives the signal to stop, and starts nothing new from then on.
    fn begin_stop(&self, stop: &Stop, grace_end: Instant) {
        stop.begin(grace_end);
    }

    /// Waits for the runs that are not part of a task that ends at a stop.
    fn runs_ended(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Waits until Redis has recorded the outcome of every run.
    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Forwards what it can of the staged outputs within a moment, and returns how many are left.
    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(async { 0 })
    }

    /// Removes this process from Redis. It is called only if everything was settled in time.
    fn leave(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// The entries whose outcome Redis has not confirmed.
    fn unsettled(&self) -> Vec<EntryId> {
        Vec::new()
    }
}

/// One long-lived duty of a consumer, in a form that can be started again.
pub(crate) struct Task {
    name: &'static str,
    start: Box<dyn Fn() -> BoxFuture<'static, ()> + Send>,
    ends_at_stop: bool,
    is_heartbeat: bool,
}

impl Task {
    /// A task that runs until the supervisor cancels it, at the very end of a stop.
    pub(crate) fn new<C, F>(name: &'static str, subject: &Arc<C>, run: impl Fn(Arc<C>) -> F + Send + 'static) -> Self
    where
        C: Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let subject = Arc::clone(subject);
        Self {
            name,
            start: Box::new(move || Box::pin(run(Arc::clone(&subject)))),
            ends_at_stop: false,
            is_heartbeat: false,
        }
    }

    /// The task returns by itself once a stop has begun, and the stop waits for that.
    pub(crate) fn ending_at_stop(self) -> Self {
        Self { ends_at_stop: true, ..self }
    }

    /// The task runs on the heartbeat thread, which no handler can block.
    pub(crate) fn on_heartbeat_thread(self) -> Self {
        Self { is_heartbeat: true, ..self }
    }

    async fn keep_running(self, reporter: Arc<Reporter>, stop: Stop) {
        let mut deaths = 0;
        loop {
            let started = Instant::now();
            let cause = match GuardedFuture::new((self.start)()).await {
                Ok(()) if stop.has_begun() => return,
                Ok(()) => "ended".to_owned(),
                Err(message) => format!("panicked: {message}"),
            };
            deaths = if started.elapsed() < HEALTHY_RUN { deaths + 1 } else { 1 };
            // Boxed, since every task would otherwise have room for it.
            Box::pin(report_death(self.name, cause, deaths, &reporter)).await;
        }
    }
}

/// Returns when the task may start again.
async fn report_death(task: &str, cause: String, deaths: u32, reporter: &Reporter) {
    if deaths >= MAX_DEATHS {
        reporter.set_broken();
    }
    let mut outage = reporter.outage();
    outage.report(&format_args!("the task `{task}` {cause}; it is started again"), task);
    sleep(RESTART_PAUSE * deaths.min(40)).await;
    outage.over();
}

/// Starts one consumer, as often as it is asked to.
pub(crate) struct Supervisor {
    pub(crate) reporter: Arc<Reporter>,
    build: Box<dyn Fn(Stop) -> Arc<dyn Consumer> + Send + Sync>,
    latest: Mutex<Option<Arc<dyn Consumer>>>,
}

impl Supervisor {
    pub(crate) fn new<C: Consumer + 'static>(
        reporter: Arc<Reporter>,
        build: impl Fn(Stop) -> C + Send + Sync + 'static,
    ) -> Self {
        Self { reporter, build: Box::new(move |stop| Arc::new(build(stop))), latest: Mutex::default() }
    }

    /// The consumer that was started last.
    pub(crate) fn consumer(&self) -> Option<Arc<dyn Consumer>> {
        lock(&self.latest).clone()
    }

    /// Builds a fresh consumer and spawns its tasks. Stop an earlier one first, since both would have one name.
    pub(crate) fn start(&self, heartbeat_thread: &Handle) -> Running {
        let (stop, reporter) = (Stop::default(), Arc::clone(&self.reporter));
        let consumer = Arc::clone(lock(&self.latest).insert((self.build)(stop.clone())));
        let (mut ending, mut lasting, here) = (JoinSet::new(), JoinSet::new(), Handle::current());
        reporter.starting();
        for task in Arc::clone(&consumer).tasks() {
            let set = if task.ends_at_stop { &mut ending } else { &mut lasting };
            let thread = if task.is_heartbeat { heartbeat_thread } else { &here };
            set.spawn_on(task.keep_running(Arc::clone(&reporter), stop.clone()), thread);
        }
        lasting.spawn(start_further_tasks(Arc::clone(&consumer), Arc::clone(&reporter), stop.clone()));
        Running { consumer, reporter, stop, ending, lasting }
    }
}

/// Cancelling this cancels all that it has started.
async fn start_further_tasks(consumer: Arc<dyn Consumer>, reporter: Arc<Reporter>, stop: Stop) {
    let mut started = JoinSet::new();
    loop {
        let task = Arc::clone(&consumer).next_task().await;
        started.spawn(task.keep_running(Arc::clone(&reporter), stop.clone()));
    }
}

/// A consumer that has been started. Dropping it cancels all of its tasks.
pub(crate) struct Running {
    consumer: Arc<dyn Consumer>,
    reporter: Arc<Reporter>,
    stop: Stop,
    ending: JoinSet<()>,
    lasting: JoinSet<()>,
}

impl Running {
    /// The graceful stop of every kind of consumer: finish what is running, settle it, and leave.
    pub(crate) async fn stop(mut self, grace_end: Instant) {
        let Self { consumer, reporter, stop, ending, lasting } = &mut self;
        reporter.stop_begun();
        consumer.begin_stop(stop, grace_end);
        tokio::select! {
            () = async { join_all(ending).await; consumer.runs_ended().await } => {}
            () = stop.runs_cancelled() => {}
        }
        let settling = async {
            join_all(ending).await;
            consumer.settled().await;
        };
        let is_settled = tokio::select! {
            () = settling => true,
            () = until_stalled(&**consumer, grace_end) => false,
        };
        if is_settled {
            let (count, _) = tokio::join!(consumer.finish_forwarding(), timeout(STOP_PATIENCE, consumer.leave()));
            if count > 0 {
                reporter.emit(EventKind::OutputsLeft { count });
            }
        }
        // Nothing waits for them to end, since a handler may block its thread for ever.
        lasting.abort_all();
        reporter.stopped(consumer.unsettled());
    }
}

/// Waits for the end of the grace period, and then for as long as the consumer goes on ending runs or releasing entries.
async fn until_stalled(consumer: &dyn Consumer, grace_end: Instant) {
    loop {
        let (held, running) = consumer.load();
        sleep_until((Instant::now() + HAND_BACK_TIME).max(grace_end.checked_sub(HAND_BACK_TIME).unwrap_or(grace_end)))
            .await;
        let (still_held, still_running) = consumer.load();
        if Instant::now() >= grace_end && still_held >= held && still_running >= running {
            return;
        }
    }
}

async fn join_all(tasks: &mut JoinSet<()>) {
    while tasks.join_next().await.is_some() {}
}
