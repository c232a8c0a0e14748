use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};

use super::worker::work;
use crate::consume::drive::context::Context;
use crate::consume::drive::group::GroupConsumer;
use crate::consume::drive::supervisor::Consumer;
use crate::consume::tests::{handler, job};
use crate::handler::callable::{Decoder, boxed};
use crate::store::keys::Keys;
use crate::store::tests::{Rig, id};
use crate::{Entry, Event, Fields, Options};

/// A group of one partition, with none of its tasks started.
pub(super) fn group_on<Run: Future<Output = ()> + Send + 'static>(
    rig: &Rig,
    options: Options,
    run: impl Fn(Entry) -> Run + Send + Sync + 'static,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> GroupConsumer {
    let bound = Decoder::<Entry>::new(Fields).each(move |entry, _| Ok(boxed(run(entry).map(Ok))));
    let handler = Arc::new(handler(options, bound, on_event));
    let context = Context {
        store: rig.store.clone(),
        heartbeats: rig.store.clone(),
        consumer_name: "a".into(),
        channel_prefix: String::new(),
        suspect_permit: Arc::new(Semaphore::new(1)),
        limits: Arc::default(),
    };
    GroupConsumer::new(&handler, &context, &[Keys::new("s", "g", None)], Default::default())
}

#[test]
fn a_worker_that_dies_with_the_wakeup_leaves_the_queue_to_the_next() {
    let (rig, (starts, mut started)) = (Rig::holding(0), mpsc::unbounded_channel());
    let run = move |entry: Entry| {
        starts.send(entry.id()).unwrap();
        pending()
    };
    let consumer = Arc::new(group_on(&rig, Options::new(), run, |_| {}));
    rig.tokio.block_on(async {
        let mut next_start =
            async || tokio::time::timeout(Duration::from_secs(10), started.recv()).await.ok().flatten();
        consumer.group.engine.with(|engine| engine.handle_delivery([job(1)], Instant::now(), Instant::now()));
        // It takes the only wakeup, and dies before it takes the entry.
        let first = tokio::spawn(work(Arc::clone(&consumer), 0));
        tokio::task::yield_now().await;
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        assert_eq!(consumer.group.engine.with(|engine| engine.load()), (1, 0));

        tokio::spawn(work(Arc::clone(&consumer), 0));
        assert_eq!(next_start().await, Some(id(1)));
    });
}

#[test]
fn whoever_sees_the_signal_to_stop_finds_the_gate_closed() {
    /// Looks at the gate from another thread, while it holds up the thread that gives the signal.
    struct Preemption(Arc<GroupConsumer>, Mutex<Option<JoinHandle<bool>>>);

    impl Wake for Preemption {
        fn wake(self: Arc<Self>) {
            let (consumer, (has_looked, looked)) = (Arc::clone(&self.0), std::sync::mpsc::channel::<()>());
            *self.1.lock().unwrap() = Some(thread::spawn(move || {
                let _until_the_end = has_looked;
                consumer.group.engine.with(|engine| engine.gate.allows_intake(0))
            }));
            // It times out if the other thread has to wait for this one, as it should.
            _ = looked.recv_timeout(Duration::from_millis(200));
        }
    }

    let rig = Rig::holding(0);
    let consumer = Arc::new(group_on(&rig, Options::new(), |_| async {}, |_| {}));
    let (preemption, stop) = (Arc::new(Preemption(Arc::clone(&consumer), Mutex::default())), &consumer.group.stop);
    let (mut begun, waker) = (pin!(stop.begun()), Waker::from(Arc::clone(&preemption)));
    assert!(begun.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());

    consumer.begin_stop(stop, tokio::time::Instant::now());
    let was_open = preemption.1.lock().unwrap().take().unwrap().join().unwrap();
    assert!(!was_open);
}
