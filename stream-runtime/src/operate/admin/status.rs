//! The state of streams and groups.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::Serialize;

use super::cursor::CursorStatus;
use super::doctor::{self, Finding};
use super::partitions::{self, PartitionStatus};
use super::progress::Reading;
use super::schedule::CronStatus;
use super::{KeyCount, millis};
use crate::report::GateState;
use crate::store::{
    CursorFacts, FOREIGN_SILENCE, Figures, GateFacts, GroupFacts, GroupRow, GroupStore, Keys, Partition, RECOVERY,
    Result, Staged, Store, StreamFacts, Survey, WAITING,
};

/// Every stream that was found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// By name. Replay and staging streams, and dead-letter streams that nobody consumes, count only towards their groups.
    pub streams: Vec<StreamStatus>,
    /// Whether there are more.
    pub truncated: bool,
    /// The error of each node whose streams are missing here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

/// One stream.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its name.
    pub stream: String,
    /// The entries that it holds.
    pub length: u64,
    /// The entries that it has ever had. Redis 6.2 does not know.
    pub added: Option<u64>,
    /// Its consumer groups, and then its cursors.
    pub groups: Vec<GroupStatus>,
    /// The messages that are scheduled for it.
    pub scheduled: u64,
    /// Those of them that were due more than 5 s ago.
    pub overdue: u64,
    /// Its cron, if a worker has ever had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<CronStatus>,
    /// What needs attention, beyond what its groups have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Why it could not be read in full. Its figures then cover only what could be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One consumer group or cursor. No entry counts twice among `lag`, `pending`, `waiting`, `set_aside` and `dead`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name.
    pub group: String,
    /// Entries that nobody has read yet.
    pub lag: u64,
    /// Whether counting them was cut short, as it is at 10,000 where the server's own figure is not sound.
    pub lag_at_least: bool,
    /// What more workers could run now: unread, abandoned and due entries, and those that only wait for a turn.
    ///
    /// It is 0 while the group is paused or throttled, and at most 1 while its rate or its breaker holds it back.
    pub backlog: u64,
    /// Entries that a consumer holds, or has abandoned.
    pub pending: u64,
    /// Entries that wait for a retry, or are deferred.
    pub waiting: u64,
    /// About how many of those sleep in a step, or wait for a signal or for their children.
    pub sleeping: u64,
    /// Entries that are set aside until their key has its turn, and room under its limits.
    pub set_aside: u64,
    /// The ten keys with the most entries waiting, the busiest first.
    pub busiest_keys: Vec<KeyCount>,
    /// Entries in its dead-letter stream.
    pub dead: u64,
    /// Entries that were trimmed before the group had read them, since its losses were last cleared.
    pub lost_unread: u64,
    /// Entries that were trimmed while a worker that then died held them, in the same time.
    pub lost_pending: u64,
    /// Dead letters that were replayed and are not yet settled.
    pub replaying: u64,
    /// Outputs that wait to be forwarded to their streams. The count covers up to 1,000 streams for each partition.
    pub staged: u64,
    /// The age of the oldest of those.
    #[serde(rename = "oldest_staged_ms", serialize_with = "millis")]
    pub oldest_staged: Option<Duration>,
    /// The ten streams whose outputs have waited longest. A stream is listed for each partition that has some for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged_for: Vec<StagedOutputs>,
    /// The age of the oldest unread entry, by its id.
    #[serde(rename = "oldest_unread_ms", serialize_with = "millis")]
    pub oldest_unread: Option<Duration>,
    /// The age of the oldest pending or waiting entry, by its id.
    #[serde(rename = "oldest_pending_ms", serialize_with = "millis")]
    pub oldest_pending: Option<Duration>,
    /// Whether an operator has paused it.
    pub paused: bool,
    /// Whether its runs may start, or why not.
    pub gate: GateState,
    /// The time until its throttle ends.
    #[serde(rename = "throttled_for_ms", serialize_with = "millis")]
    pub throttled_for: Option<Duration>,
    /// Its `rate`, and that of its `limit`, such as `100/s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<String>,
    /// Its dead-letter stream, or that of one partition.
    pub dead_letter_stream: String,
    /// Its consumers, by name.
    pub consumers: Vec<ConsumerStatus>,
    /// Its state on each partition, if there are any. The other figures are their sums.
    pub partitions: Vec<PartitionStatus>,
    /// `None` for a group.
    pub cursor: Option<CursorStatus>,
    /// What needs attention.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub(crate) reading: Reading,
    /// Whether its last worker is known to have had no `cron`.
    #[serde(skip)]
    pub(crate) lacks_cron: bool,
    /// The group's `idle`, if a worker that retries has recorded it.
    #[serde(skip)]
    pub(crate) idle: Option<Duration>,
    /// Why it could not be read. Its figures are then unknown, and a finding says so too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl GroupStatus {
    pub(crate) fn has_live_consumer(&self) -> bool {
        self.consumers.iter().any(|consumer| consumer.live)
    }

    /// Whether it has unread entries, a worker, and no known reason to wait.
    pub(super) fn should_be_reading(&self) -> bool {
        let is_halted = self.cursor.as_ref().is_some_and(|cursor| cursor.halted);
        self.lag > 0 && self.has_live_consumer() && self.gate == GateState::Open && !is_halted
    }
}

/// The outputs that wait to be forwarded to one stream.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StagedOutputs {
    /// The stream that they are for.
    pub stream: String,
    /// How many.
    pub count: u64,
    /// The age of the oldest.
    #[serde(rename = "oldest_ms", serialize_with = "millis")]
    pub oldest: Option<Duration>,
    /// Why the last try at forwarding them failed.
    pub error: Option<String>,
}

impl StagedOutputs {
    pub(super) fn keep_oldest(list: &mut Vec<Self>) {
        list.sort_by_key(|outputs| std::cmp::Reverse(outputs.oldest));
        list.truncate(10);
    }
}

/// One process in a group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its name.
    pub name: String,
    /// The entries that it holds.
    pub pending: u64,
    /// The time since Redis last heard from it.
    #[serde(rename = "idle_ms", serialize_with = "millis")]
    pub idle: Duration,
    /// Whether that is less than its `idle`, or than 5 minutes in another program's group.
    pub live: bool,
}

impl Overview {
    pub(super) fn new(mut streams: Vec<StreamStatus>, truncated: bool, errors: Vec<String>) -> Self {
        let (mut internal, mut dead) = (HashSet::new(), HashSet::new());
        for (stream, group) in streams.iter().flat_map(|it| it.groups.iter().map(move |group| (&it.stream, group))) {
            let Keys { old_replays, staged, .. } = Keys::new(stream, &group.group, None);
            internal.extend([old_replays, staged]);
            dead.insert(group.dead_letter_stream.clone());
        }
        let is_internal = |name: &str| {
            internal.contains(name) || name.match_indices('=').any(|(at, _)| internal.contains(&name[..at]))
        };
        streams.retain(|it| !(is_internal(&it.stream) || it.groups.is_empty() && dead.contains(&it.stream)));
        if !errors.is_empty() {
            partitions::mark_incomplete(&mut streams);
        }
        Self { streams: partitions::merged(streams), truncated, errors }
    }
}

impl StreamStatus {
    pub(super) fn unreadable(stream: String, error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::empty(stream) }
    }

    pub(super) fn empty(stream: String) -> Self {
        let (length, added, groups, scheduled, overdue, cron, findings, error) = Default::default();
        Self { stream, length, added, groups, scheduled, overdue, cron, findings, error }
    }
}

pub(super) async fn of_stream(store: &Store, stream: &StreamFacts) -> StreamStatus {
    let mut groups = Vec::new();
    for row in stream.readers() {
        let status = match row.is_name_utf8 {
            true => of_group(store, stream, row).await.map_err(|error| error.to_string()),
            false => Err("its name is not UTF-8".to_owned()),
        };
        groups.push(status.unwrap_or_else(|error| GroupStatus {
            group: row.name.clone(),
            dead_letter_stream: Keys::new(&stream.short_name, &row.name, None).dead,
            findings: vec![doctor::unreadable(&doctor::subject(stream, row), &error)],
            error: Some(error),
            ..GroupStatus::default()
        }));
    }
    let (length, added, error) = (stream.length, stream.added, stream.cursors_error.as_ref().map(ToString::to_string));
    let (scheduled, overdue) = (stream.schedule.scheduled, stream.schedule.overdue);
    // The record of a cron outlives the option.
    let is_removed = !groups.is_empty() && groups.iter().all(|group| group.lacks_cron);
    let cron = stream.schedule.cron.clone().filter(|_| !is_removed).map(|record| CronStatus::new(record, stream.now));
    let findings = Vec::new();
    StreamStatus { stream: stream.short_name.clone(), length, added, groups, scheduled, overdue, cron, findings, error }
}

async fn of_group(store: &Store, stream: &StreamFacts, row: &GroupRow) -> Result<GroupStatus> {
    let group = GroupStore::for_operator(store, Keys::new(&stream.name, &row.name, None));
    let Survey { figures, facts, unread, staged, gate, cursor } = group.survey(stream, row).await?;
    let Figures { lag, pending, waiting, set_aside, dead, oldest_unread, oldest_pending, oldest_staged, .. } = figures;
    let for_target = |Staged { target, count, oldest, error }: &Staged| StagedOutputs {
        stream: target.clone(),
        count: *count,
        oldest: oldest.map(|id| stream.age(id)),
        error: error.clone(),
    };
    let mut status = GroupStatus {
        group: row.name.clone(),
        lag,
        lag_at_least: unread.at_least,
        backlog: figures.backlog,
        rate: facts.rate.clone().filter(|rate| !rate.is_empty()),
        lacks_cron: !facts.known || facts.cron.as_deref() == Some(""),
        pending,
        waiting,
        set_aside,
        sleeping: facts.sleeping,
        gate: gate_state(facts.paused, &gate),
        throttled_for: Some(gate.throttled_for).filter(|left| !left.is_zero()),
        busiest_keys: gate.busiest_keys,
        dead,
        replaying: facts.replaying,
        lost_unread: facts.lost_unread,
        lost_pending: facts.lost_pending,
        staged: figures.staged,
        oldest_staged,
        staged_for: staged.iter().map(for_target).collect(),
        reading: Reading::new(stream, row, &unread),
        idle: facts.idle,
        oldest_unread,
        oldest_pending,
        paused: facts.paused,
        dead_letter_stream: store.prefix().short(&facts.dead),
        consumers: consumers(&facts),
        ..GroupStatus::default()
    };
    StagedOutputs::keep_oldest(&mut status.staged_for);
    if let Some(Partition { index: partition, .. }) = Partition::parse(&stream.name) {
        let (stream, owner) = (stream.short_name.clone(), facts.owner.clone());
        status.partitions.push(PartitionStatus { partition, stream, owner, lag, pending, waiting });
    }
    if let Some(CursorFacts { owner, owned_for, halted, gaps, .. }) = cursor {
        let lease = facts.idle.unwrap_or(FOREIGN_SILENCE).as_millis() as i64;
        let (idle, live) = (Duration::from_millis(lease.saturating_sub(owned_for).max(0) as u64), owned_for > 0);
        status.consumers = Vec::from_iter(owner.map(|name| ConsumerStatus { name, pending: 0, idle, live }));
        status.cursor = Some(CursorStatus { position: row.position, halted, gaps });
    }
    status.findings = doctor::of_group(stream, row, &facts, &status);
    status.findings.extend(doctor::of_runs(stream, row, &facts, &status));
    status.findings.extend(doctor::of_staged(stream, row, &staged));

    status.findings.extend(doctor::of_wrong_types(&doctor::subject(stream, row), &facts.wrong_types));
    Ok(status)
}

fn gate_state(is_paused: bool, facts: &GateFacts) -> GateState {
    GateState::first_that_holds(|reason| match reason {
        GateState::Paused => is_paused,
        GateState::Throttled => !facts.throttled_for.is_zero(),
        GateState::BreakerOpen => facts.is_breaker_open,
        _ => facts.wait_reason == reason.as_str(),
    })
}

/// A process has two consumer names . An operator sees them as one consumer.
pub(super) fn process_of(consumer: &str) -> &str {
    consumer.strip_suffix(RECOVERY).unwrap_or(consumer)
}

fn consumers(facts: &GroupFacts) -> Vec<ConsumerStatus> {
    let mut processes = BTreeMap::new();
    for consumer in facts.consumers.iter().filter(|consumer| consumer.name != WAITING) {
        let name = process_of(&consumer.name);
        let new = || ConsumerStatus { name: name.into(), pending: 0, idle: Duration::MAX, live: false };
        let process = processes.entry(name).or_insert_with(new);
        process.pending += consumer.pending;
        process.idle = process.idle.min(consumer.silence);
        process.live |= consumer.silence < if facts.idle.is_some() { consumer.idle } else { FOREIGN_SILENCE };
    }
    processes.into_values().collect()
}
