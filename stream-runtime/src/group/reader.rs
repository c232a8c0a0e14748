//! Reads new entries into free room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::{Job, Place};
use super::sweep::Sweep;
use super::table::{Room, Taker};
use super::{Group, Lane};
use crate::entry::Entry;
use crate::report::{EventKind, Outage};
use crate::store::Result;
use crate::store::group::{Lease, Member, Owner, Position};
use crate::store::read::{Reader, Source};
use crate::sync::lock;

const MAX_PAGE: usize = 1024;
/// Reads in flight while there is a backlog, so that Redis prepares one page while we run another.
const DEPTH: usize = 2;
const MAX_BLOCK: Duration = Duration::from_secs(3);

pub(super) async fn read(group: Arc<Group>, lane: usize) {
    let lane = &group.lanes[lane];
    let mut source = Source::new(&lane.store.store, lane.store.keys.slot);
    let mut connection = None;
    let reading = async {
        let mut outage = group.outage();
        loop {
            let Err(mut error) = connect_and_read(&group, lane, &mut source, &mut connection, &mut outage).await;
            connection = None;
            source.failed(&mut error);
            outage.failed(&error).await;
        }
    };
    group.context.stop.unless_begun(reading).await;
    if let Some(reader) = connection {
        reader.close().await;
    }
}

async fn connect_and_read(
    group: &Group,
    lane: &Lane,
    source: &mut Source,
    connection: &mut Option<Reader>,
    outage: &mut Outage<'_>,
) -> Result<std::convert::Infallible> {
    loop {
        let has_replay = join(group, lane).await?;
        group.table.set_paused(lane.index, lane.store.poll().await?.0);
        group.handler.reporter.started();
        let streams = [false, true].into_iter().filter(|replay| has_replay || !replay);
        let reader =
            connection.insert(source.open(streams.map(|it| lane.store.stream(it).to_owned()).collect()).await?);
        let mut pages = Pages { group, lane, reader, in_flight: VecDeque::new(), entries: Vec::new() };
        if group.table.room_now(pages.taker(), 1).is_none() {
            // No read will show soon that all is well again.
            outage.over();
        }
        // What a read delivered into a dead socket is pending under our name.
        Sweep::own(lane, Owner::Reader).finish(group, lane).await?;

        let (opened, mut backlog) = (Instant::now(), true);
        while has_replay || opened.elapsed() < MAX_BLOCK || !pages.in_flight.is_empty() {
            if has_replay || opened.elapsed() < MAX_BLOCK {
                pages.request(backlog).await?;
            }
            backlog = pages.receive().await?;
            outage.over();
        }
    }
}

/// Gives whether the replay stream can be read.
async fn join(group: &Group, lane: &Lane) -> Result<bool> {
    let options = &group.handler.options;
    let floor = *lock(&lane.floor);
    let position = floor.map_or(options.start_after().map_or(Position::Latest, Position::After), Position::Again);
    let joined = lane.store.join(position, options.idle).await?;
    lane.saw_floor(joined.floor);
    if joined.created && floor.is_some() {
        group.handler.reporter.emit(EventKind::GroupRecreated);
    }
    Ok(joined.has_replay)
}

struct Request<'a> {
    asked: Instant,
    count: usize,
    _room: Option<Room<'a>>,
}

struct Pages<'a> {
    group: &'a Group,
    lane: &'a Lane,
    reader: &'a mut Reader,
    in_flight: VecDeque<Request<'a>>,
    entries: Vec<(usize, Entry)>,
}

impl<'a> Pages<'a> {
    fn taker(&self) -> Taker {
        Taker { lane: self.lane.index, owner: Owner::Reader }
    }

    async fn request(&mut self, backlog: bool) -> Result<()> {
        let table = &self.group.table;
        if self.in_flight.is_empty() {
            if !backlog {
                // What has just arrived runs first.
                tokio::task::yield_now().await;
            }
            self.send(table.room(self.taker(), MAX_PAGE).await, !backlog).await?;
        }
        while backlog
            && self.in_flight.len() < DEPTH
            && let Some(room) = table.room_now(self.taker(), MAX_PAGE)
        {
            self.send(room, false).await?;
        }
        Ok(())
    }

    /// A read that blocks keeps no room, which due retries may need meanwhile. So it asks only for its lane's part.
    async fn send(&mut self, room: Room<'a>, blocking: bool) -> Result<()> {
        let count = if blocking { room.entries.div_ceil(self.group.lanes.len()) } else { room.entries };
        let block = blocking.then(|| (self.group.handler.options.idle / 4).min(MAX_BLOCK));
        self.in_flight.push_back(Request { asked: Instant::now(), count, _room: (!blocking).then_some(room) });
        let store = &self.lane.store;
        self.reader.request(&store.keys.group, store.name(Owner::Reader), count, block).await
    }

    /// Holds the entries of the oldest request as they arrive. Gives whether the page was full.
    async fn receive(&mut self) -> Result<bool> {
        let Some(request) = self.in_flight.pop_front() else { return Ok(false) };
        let (table, lane) = (&self.group.table, self.lane.index);
        let mut received = 0;
        loop {
            let needs = self.reader.take(&mut self.entries)?;
            if !self.entries.is_empty() {
                received += self.entries.len();
                let job = |(stream, entry): (usize, Entry)| {
                    let place = Place { lane, member: Member { replay: stream == 1, id: entry.id() } };
                    Job::new(place, Lease { owner: Owner::Reader, deliveries: 1 }, entry, None)
                };
                table.hold(self.entries.drain(..).map(job), request.asked);
            }
            let Some(bytes) = needs else { return Ok(received >= request.count) };
            table.room_for_bytes(bytes).await;
            self.reader.fill().await?;
        }
    }
}
