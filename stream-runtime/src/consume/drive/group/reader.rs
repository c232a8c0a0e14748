//! Reads new entries, as far as the engine has room for them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::RwLockReadGuard;

use super::partition::Partition;
use super::shared_engine::Room;
use super::sweep::Sweep;
use super::{turns, watcher};
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Job, JobId, Wakeup};
use crate::entry::Entry;
use crate::report::EventKind;
use crate::store::{ConsumerRole, Lease, Reader, Result, Source};
use crate::support::lock;

const MAX_PAGE: usize = 1024;
const LONGEST_BLOCK: Duration = Duration::from_secs(3);
const LONGEST_NOACK_BLOCK: Duration = Duration::from_millis(500);
/// The most reads in flight while there is a backlog. The room for entries mostly allows fewer.
const DEPTH: usize = 16;

/// Reads until `end` completes, and then waits until Redis delivers nothing more into the connection.
pub(super) async fn read_until(partition: &Partition, end: impl Future) {
    let (mut source, mut connection) = (Source::new(&partition.store.store, partition.store.keys.slot), None);
    let reading = async {
        loop {
            let mut read_page = async || {
                let was_connected = connection.is_some();
                read_page(partition, &mut source, &mut connection).await.map_err(|mut error| {
                    connection = None;
                    source.failed(&mut error);
                    // The server may have gone back in time, so only a new takeover finds what is pending, and in order.
                    if partition.store.terms.keeps_order && error.needs_reconnect() && was_connected {
                        partition.group.engine.with(|engine| engine.handle_close(partition.index));
                    }
                    error
                })
            };
            until_ok!(partition.group.handler, read_page()).await;
        }
    };
    tokio::select! {
        biased;
        _ = end => {}
        () = reading => {}
    }
    if let Some(Connection { reader, .. }) = connection.take() {
        reader.close().await;
    }
}

async fn read_page<'a>(partition: &'a Partition, source: &mut Source, slot: &mut Option<Connection<'a>>) -> Result<()> {
    let connection = match slot {
        Some(connection) => connection,
        None => {
            // Rare steps are boxed, so that a reader which waits for entries takes little memory.
            let connection = slot.insert(Box::pin(Connection::open(partition, source)).await?);
            // Without room, no read will show soon that an outage is over, so connecting has to.
            if partition.group.engine.room_now(partition.taker(ConsumerRole::Reader), 1).is_none() {
                return Ok(());
            }
            connection
        }
    };
    // What an earlier read delivered into a dead socket is pending under our name.
    if std::mem::take(&mut connection.is_new) && partition.store.terms.has_leases {
        Box::pin(Sweep::own(partition, ConsumerRole::Reader).run_to_end(partition)).await?;
    }
    connection.request().await?;
    let asked = connection.entries_in_flight();
    connection.receive().await.map_err(|error| lock(&partition.reply_limit).failed(asked, error))
}

struct Request<'a> {
    asked: Instant,
    count: usize,
    /// Whether its entries are to wait in Redis, for `fair_by` or an open breaker.
    is_for_passing: bool,
    _room: Option<Room<'a>>,
    _in_flight: RwLockReadGuard<'a, ()>,
}

struct Connection<'a> {
    partition: &'a Partition,
    reader: Reader,
    is_new: bool,

    /// Whether the last page was full.
    has_backlog: bool,
    in_flight: VecDeque<Request<'a>>,
    entries: Vec<Entry>,
    last_arrival: Instant,
}

impl<'a> Connection<'a> {
    async fn open(partition: &'a Partition, source: &mut Source) -> Result<Self> {
        match partition.join().await {
            // The stream can be read by itself while its slot migrates.
            Err(error) if error.wants_one_key() && lock(&partition.settled_up_to).is_some() => {}
            joined => joined?,
        }
        watcher::poll(partition).await?;
        let (reader, last_arrival) = (source.open(partition.store.keys.stream.clone()).await?, Instant::now());
        let (in_flight, entries) = Default::default();
        Ok(Self { partition, reader, is_new: true, has_backlog: true, in_flight, entries, last_arrival })
    }

    fn entries_in_flight(&self) -> usize {
        self.in_flight.iter().map(|request| request.count).sum()
    }

    /// The replies in flight share the server's output buffer.
    fn next_page_size(&self) -> usize {
        lock(&self.partition.reply_limit).entries(Instant::now()).saturating_sub(self.entries_in_flight()).min(MAX_PAGE)
    }

    async fn request(&mut self) -> Result<()> {
        let (Partition { group, reads_in_flight, .. }, taker) =
            (self.partition, self.partition.taker(ConsumerRole::Reader));
        if self.in_flight.is_empty() {
            if !self.has_backlog {
                // What has just arrived runs first.
                tokio::task::yield_now().await;
            }
            let room = group.engine.room(taker, self.next_page_size()).await;
            self.send(room, !self.has_backlog, reads_in_flight.read().await).await?;
        }
        while self.has_backlog
            && self.in_flight.len() < DEPTH
            && let Ok(in_flight) = reads_in_flight.try_read()
            && let Some(room) = group.engine.room_now(taker, self.next_page_size())
        {
            self.send(room, false, in_flight).await?;
        }
        Ok(())
    }

    /// A read that blocks gives its room back at once, since due retries may need it meanwhile. So it asks only for its
    /// partition's share of that room.
    async fn send(&mut self, room: Room<'a>, blocks: bool, _in_flight: RwLockReadGuard<'a, ()>) -> Result<()> {
        let (store, options) = (&self.partition.store, &self.partition.group.handler.options);
        let count = match (blocks, options.read_ahead) {
            (false, _) => room.grant.entries,
            (true, None) => room.grant.entries.div_ceil(options.partitions.unwrap_or(1) as usize),
            (true, Some(_)) => 1,
        };
        // With NOACK a stop waits for the read to end, so reads block briefly, and more briefly still after work.
        let longest = if store.terms.has_leases {
            LONGEST_BLOCK
        } else {
            (self.last_arrival.elapsed() / 4).min(LONGEST_NOACK_BLOCK)
        };
        let block = blocks.then(|| (options.idle / 4).min(longest));
        self.in_flight.push_back(Request {
            asked: Instant::now(),
            count,
            is_for_passing: room.grant.is_for_passing,
            _room: (!blocks).then_some(room),
            _in_flight,
        });
        self.reader.request(store, count, block).await
    }

    /// Gives the entries of the oldest request to the engine, piece by piece as they arrive.
    async fn receive(&mut self) -> Result<()> {
        let Some(request) = self.in_flight.pop_front() else { return Ok(()) };
        let (Partition { group, index, reply_limit, .. }, mut received) = (self.partition, 0);
        loop {
            let missing_bytes = self.reader.take(&mut self.entries)?;
            if let entries @ 1.. = self.reader.take_trimmed() {
                group.handler.reporter.emit(EventKind::Trimmed { entries });
            }
            if let Some(last) = self.entries.last() {
                // Without leases, an entry counts as settled once it is read.
                if !self.partition.store.terms.has_leases {
                    self.partition.note_settled_up_to(last.id());
                    self.last_arrival = Instant::now();
                }
                received += self.entries.len();
                self.partition.note_sizes(self.entries.iter().map(Entry::size));
                let job = |entry: Entry| {
                    Job::new(JobId { partition: *index, entry_ref: entry.id().into() }, Lease::FIRST, entry, None)
                };
                let jobs = self.entries.drain(..).map(job);
                if request.is_for_passing {
                    let keyed = Vec::from_iter(jobs.map(|job| (turns::key_of(&job, &group.handler), job)));
                    group.engine.with(|engine| engine.handle_passing(keyed, request.asked, Instant::now()));
                } else {
                    group.engine.with(|engine| engine.handle_delivery(jobs, request.asked, Instant::now()));
                }
            }
            let Some(bytes) = missing_bytes else { break };
            group.engine.until(Wakeup::Released, |engine| engine.has_room_for(bytes)).await;
            self.reader.fill().await?;
        }
        lock(reply_limit).received(received);
        self.has_backlog = received >= request.count;
        if group.handler.options.takes_turns() {
            group.engine.with(|engine| engine.turns.handle_page(*index, self.has_backlog, Instant::now()));
        }
        Ok(())
    }
}
