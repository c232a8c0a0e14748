use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_bytes::ByteBuf;

use crate::prelude::*;

type Blobs = BTreeMap<String, ByteBuf>;
type Kept = Arc<Mutex<Vec<(EntryId, Blobs)>>>;

#[stream_handler(stream = "orders", group = "workers", concurrency = 1)]
async fn keep(blobs: Blobs, delivery: Delivery, State(kept): State<Kept>) {
    kept.lock().unwrap().push((delivery.id(), blobs));
}

#[test]
fn any_names_and_bytes_reach_the_handler_as_they_were_published() {
    let (rig, kept) = (Rig::start(), Kept::default());
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut field = |_| (rng.char(..).to_string(), Vec::from_iter((0..rng.usize(..9)).map(|_| rng.u8(..))).into());
    let values: Vec<Blobs> = (0..3000).map(|n| (0..n % 4).map(&mut field).collect()).collect();
    let ids = block_on(rig.publisher().publish_all("orders", &values)).unwrap();
    Rig::drain_with(rig.bare().state(kept.clone()).register(keep));
    assert_eq!(*kept.lock().unwrap(), Vec::from_iter(ids.into_iter().zip(values)));
}
