use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};

use super::executor::work;
use crate::consume::Context;
use crate::consume::group::Group;
use crate::consume::tests::{handler, job};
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
