use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};

use super::executor::work;
use crate::consume::group::Group;
use crate::consume::tests::{handler, job};
use crate::consume::{Consumer, Context};
use crate::handler::callable::{Decoder, boxed};
use crate::store::keys::Keys;
use crate::store::tests::{Rig, id};
use crate::{Entry, Event, Fields, Options};

/// A group of one partition, with none of its duties started.
pub(super) fn group_on<Run: Future<Output = ()> + Send + 'static>(
    rig: &Rig,
    options: Options,
    run: impl Fn(Entry) -> Run + Send + Sync + 'static,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Group {
    let bound = Decoder::<Entry>::new(Fields).each(move |entry, _| Ok(boxed(run(entry).map(Ok))));
    let handler = Arc::new(handler(options, bound, on_event));
    let context = Context {
        store: rig.store.clone(),
        heartbeats: rig.store.clone(),
        consumer_name: "a".into(),
        channel_prefix: String::new(),
        suspect_permit: Arc::new(Semaphore::new(1)),
        limits: Arc::default(),
        pollers: Arc::default(),
    };
    Group::new(&handler, &context, &[Keys::new("s", "g", None)], Default::default())
}

#[test]
fn a_worker_that_dies_with_the_wakeup_leaves_the_queue_to_the_next() {
    let (rig, (starts, mut started)) = (Rig::holding(0), mpsc::unbounded_channel());
    let run = move |entry: Entry| {
        starts.send(entry.id()).unwrap();
        pending()
    };
    let group = Arc::new(group_on(&rig, Options::new(), run, |_| {}));
    rig.tokio.block_on(async {
        let mut next_start =
            async || tokio::time::timeout(Duration::from_secs(10), started.recv()).await.ok().flatten();
        group.common.state.with(|state| state.handle_delivery([job(1)], Instant::now(), Instant::now()));
        // It takes the only wakeup, and dies before it takes the entry.
        let first = tokio::spawn(work(Arc::clone(&group), 0));
        tokio::task::yield_now().await;
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        assert_eq!(group.common.state.with(|state| state.load()), (1, 0));

        tokio::spawn(work(Arc::clone(&group), 0));
        assert_eq!(next_start().await, Some(id(1)));
    });
}

#[test]
fn whoever_sees_the_signal_to_stop_finds_the_gate_closed() {
    /// Looks at the gate from another thread, while it holds up the thread that gives the signal.
    struct Preemption(Arc<Group>, Mutex<Option<JoinHandle<bool>>>);

    impl Wake for Preemption {
        fn wake(self: Arc<Self>) {
            let (group, (has_looked, looked)) = (Arc::clone(&self.0), std::sync::mpsc::channel::<()>());
            *self.1.lock().unwrap() = Some(thread::spawn(move || {
                let _until_the_end = has_looked;
                group.common.state.with(|state| state.gate.allows_intake(0))
            }));
            // It times out if the other thread has to wait for this one, as it should.
            _ = looked.recv_timeout(Duration::from_millis(200));
        }
    }

    let rig = Rig::holding(0);
    let group = Arc::new(group_on(&rig, Options::new(), |_| async {}, |_| {}));
    let (preemption, stop) = (Arc::new(Preemption(Arc::clone(&group), Mutex::default())), &group.common.stop);
    let (mut begun, waker) = (pin!(stop.begun()), Waker::from(Arc::clone(&preemption)));
    assert!(begun.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());

    group.begin_stop(stop, tokio::time::Instant::now());
    let was_open = preemption.1.lock().unwrap().take().unwrap().join().unwrap();
    assert!(!was_open);
}
