//! The rows that the relay has published, and that stay in the outbox until Redis's replicas have them too.
//!
//! A connection that waits for replicas takes no writes. So there are two sets of connections: one waits while the other
//! publishes.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::store::{Patience, Receipt, Store};

/// Each page has to skip these rows, so beyond them the relay waits for the replicas after all.
const MAX_ROWS: usize = 250_000;

/// For each stream: the ids of its rows, and what confirms them.
type Rows = HashMap<String, (Vec<i64>, Receipt)>;

struct Side {
    store: Store,
    rows: Rows,
}

pub(super) struct Unconfirmed {
    publishing: Side,
    waiting: Side,
    /// Gives the streams of the waiting side that are confirmed.
    confirmation: Option<JoinHandle<Vec<String>>>,
    /// Whether the last wait has ended within its time, so that the next is worth standing still for.
    are_replicas_quick: bool,
}

impl Unconfirmed {
    pub(super) fn new(store: &Store, purpose: &str) -> Self {
        let [publishing, waiting] = [(); 2].map(|()| Side { store: store.fork(purpose), rows: Rows::new() });
        Self { publishing, waiting, confirmation: None, are_replicas_quick: true }
    }

    /// The rows that are not to be published again. Those that a failover may have lost are no longer among them, and
    /// neither are the later ones of their streams.
    pub(super) fn ids(&mut self) -> Vec<i64> {
        let all = self.publishing.rows.iter().chain(&self.waiting.rows);
        for stream in
            Vec::from_iter(all.filter(|(_, (_, receipt))| receipt.is_void()).map(|(stream, _)| stream.clone()))
        {
            self.publishing.rows.remove(&stream);
            self.waiting.rows.remove(&stream);
        }
        self.publishing.rows.values().chain(self.waiting.rows.values()).flat_map(|(ids, _)| ids).copied().collect()
    }

    /// How many more rows may be published.
    pub(super) fn room(count: usize) -> usize {
        MAX_ROWS.saturating_sub(count)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.publishing.rows.is_empty() && self.waiting.rows.is_empty()
    }

    /// Where to publish a stream's next rows.
    pub(super) fn store_for(&mut self, stream: &str) -> Store {
        let Side { store, rows } = &mut self.publishing;
        store.with_receipt(Patience::Long, &rows.entry(stream.to_owned()).or_default().1)
    }

    pub(super) fn note_published(&mut self, stream: &str, ids: &[i64]) {
        self.publishing.rows.entry(stream.to_owned()).or_default().0.extend(ids);
    }

    /// Takes out the rows that are confirmed by now, or within this time.
    pub(super) async fn take_confirmed(&mut self, time: Duration) -> Vec<i64> {
        let is_new = self.confirmation.is_none();
        if is_new && !self.is_empty() {
            std::mem::swap(&mut self.publishing, &mut self.waiting);
            let confirm = |(stream, (_, receipt)): (&String, &(_, Receipt))| {
                let (stream, receipt) = (stream.clone(), receipt.clone());
                async move { receipt.confirm().await.ok().map(|()| stream) }
            };
            let confirming = join_all(Vec::from_iter(self.waiting.rows.iter().map(confirm)));
            self.confirmation = Some(tokio::spawn(async { confirming.await.into_iter().flatten().collect() }));
        }
        let Some(confirmation) = &mut self.confirmation else { return Vec::new() };
        let Ok(streams) =
            timeout(if is_new && self.are_replicas_quick { time } else { Duration::ZERO }, confirmation).await
        else {
            self.are_replicas_quick = false;
            return Vec::new();
        };
        let streams = streams.unwrap_or_default();
        (self.confirmation, self.are_replicas_quick) = (None, streams.len() == self.waiting.rows.len());
        streams.iter().filter_map(|stream| self.waiting.rows.remove(stream)).flat_map(|(ids, _)| ids).collect()
    }
}
