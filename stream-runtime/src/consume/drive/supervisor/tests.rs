use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::*;
use crate::delivery::Origin;
use crate::report::{Event, HandlerState};

type Log = Arc<Mutex<Vec<String>>>;

/// Its one task dies as often as it is told to, by a panic and by returning in turn.
struct Fragile {
    deaths_left: AtomicU32,
    stop: Stop,
    log: Log,
}

impl Fragile {
    async fn work(self: Arc<Self>) {
        match self.deaths_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(left) => assert!(left % 2 == 1, "a bug"),
            Err(_) => {
                lock(&self.log).push("working".into());
                self.stop.begun().await;
                lock(&self.log).push("finished".into());
            }
        }
    }
}

impl Consumer for Fragile {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        vec![Task::new("work", &self, Self::work).ending_at_stop()]
    }

    fn load(&self) -> (usize, usize) {
        (0, 0)
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { None })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { lock(&self.log).push("left".into()) })
    }
}

fn supervisor(deaths: u32) -> (Supervisor, Log) {
    let log = Log::default();
    let [events, steps] = [(); 2].map(|()| Arc::clone(&log));
    let note = move |event: &Event| lock(&events).push(format!("{:?}", event.kind()));
    let reporter = Arc::new(Reporter::new(Origin::new("h", "s".into(), "g".into()), vec![Arc::new(note)]));
    (Supervisor::new(reporter, move |stop| Fragile { deaths_left: deaths.into(), stop, log: Arc::clone(&steps) }), log)
}

async fn until_working(log: &Log) {
    let working = async {
        while lock(log).last().is_none_or(|line| line != "working") {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(30), working).await.unwrap();
}

#[tokio::test]
async fn a_task_that_panics_or_ends_unasked_is_reported_and_started_again() {
    let (supervisor, log) = supervisor(2);
    let _running = supervisor.start(&Handle::current());
    until_working(&log).await;
    let log = lock(&log).join("\n");
    assert!(log.contains("the task `work` panicked: a bug") && log.contains("the task `work` ended"), "{log}");
    assert!(supervisor.reporter.is_alive());
}

#[tokio::test]
async fn a_task_that_keeps_dying_makes_the_runtime_not_alive() {
    for (deaths, is_alive) in [(MAX_DEATHS - 1, true), (MAX_DEATHS, false)] {
        let (supervisor, log) = supervisor(deaths);
        let _running = supervisor.start(&Handle::current());
        until_working(&log).await;
        assert_eq!(supervisor.reporter.is_alive(), is_alive);
    }
}

#[tokio::test]
async fn one_consumer_stops_and_starts_again_while_another_goes_on() {
    let [(first, log), (second, other_log)] = [0, 0].map(supervisor);
    let _other = second.start(&Handle::current());
    for _ in 0..2 {
        let running = first.start(&Handle::current());
        until_working(&log).await;
        assert_eq!(first.reporter.status((0, 0)).state, HandlerState::Starting);
        running.stop(Instant::now() + Duration::from_secs(30)).await;
        assert_eq!(std::mem::take(&mut *lock(&log)), ["working", "finished", "left", "Stopped { unsettled: [] }"]);
    }
    assert_eq!(*lock(&other_log), ["working"]);
}
