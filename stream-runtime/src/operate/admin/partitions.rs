//! Shows a partitioned stream under its logical name.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::{GroupStatus, StagedOutputs, StreamStatus, doctor, keys};
use crate::report::GateState;
use crate::store::{BUSIEST_KEYS, Partition};

/// One group's state on one partition.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its number, from 0.
    pub partition: u32,
    /// The name of the partition's own stream.
    pub stream: String,
    /// The process that owns it, in a group that keeps order.
    pub owner: Option<String>,
    /// Entries that nobody has read yet.
    pub lag: u64,
    /// Entries that a consumer holds, or has abandoned.
    pub pending: u64,
    /// Entries that wait for a retry, or behind one that does.
    pub waiting: u64,
}

pub(super) fn merged(streams: Vec<StreamStatus>) -> Vec<StreamStatus> {
    let mut logical = BTreeMap::<String, StreamStatus>::new();
    let plain = HashSet::<_>::from_iter(streams.iter().map(|part| part.stream.clone()));
    for part in streams {
        let name = Partition::parse(&part.stream).map_or(part.stream.as_str(), |partition| partition.stream);
        let whole = logical.entry(name.to_owned()).or_insert_with(|| StreamStatus::empty(name.to_owned()));
        whole.scheduled += part.scheduled;
        whole.overdue += part.overdue;
        whole.cron = whole.cron.take().or(part.cron);
        whole.findings = doctor::of_schedule(whole);
        whole.error = whole.error.take().or(part.error);
        whole.length += part.length;
        whole.added = part.added.map(|added| added + whole.added.unwrap_or(0)).or(whole.added);
        for group in part.groups {
            match whole.groups.iter_mut().find(|known| known.group == group.group) {
                Some(known) => known.add(group),
                None => whole.groups.push(group),
            }
        }
    }
    for whole in logical.values_mut().filter(|whole| plain.contains(&whole.stream)) {
        for group in whole.groups.iter_mut().filter(|group| !group.partitions.is_empty()) {
            group.findings.extend(doctor::of_plain_twin(&whole.stream, &group.group));
        }
    }
    for StreamStatus { stream, groups, findings, .. } in logical.values_mut() {
        findings.iter_mut().for_each(|finding| finding.stream = Some(stream.clone()));
        for group in groups {
            // Only the sum over the partitions tells whether there are many.
            group.findings.extend(doctor::of_waiting(stream, group));
            let mut findings = std::mem::take(&mut group.findings);
            for finding in &mut findings {
                (finding.stream, finding.group) = (Some(stream.clone()), Some(group.group.clone()));
                finding.entries = doctor::entries_behind(finding.kind, group);
            }
            group.findings = findings;
        }
    }
    logical.into_values().collect()
}

/// While a node does not answer, a partition that was not found may be on it, and the sums would be too low.
pub(super) fn mark_incomplete(streams: &mut [StreamStatus]) {
    let mut found = BTreeMap::<String, u32>::new();
    for partition in streams.iter().filter_map(|part| Partition::parse(&part.stream)) {
        *found.entry(partition.stream.to_owned()).or_default() += 1;
    }
    for part in streams {
        if let Some(Partition { stream, count, .. }) = Partition::parse(&part.stream)
            && found[stream] < count
        {
            part.error = Some(format!("the figures are from {} of its {count} partitions", found[stream]));
        }
    }
}

impl GroupStatus {
    /// Adds the same group's state on another partition.
    pub(crate) fn add(&mut self, other: Self) {
        self.lag += other.lag;
        self.backlog += other.backlog;
        self.lag_at_least |= other.lag_at_least;
        self.pending += other.pending;
        self.waiting += other.waiting;
        self.sleeping += other.sleeping;
        self.dead += other.dead;
        self.replaying += other.replaying;
        self.lost_unread += other.lost_unread;
        self.lost_pending += other.lost_pending;
        self.staged += other.staged;
        self.staged_for.extend(other.staged_for);
        StagedOutputs::keep_oldest(&mut self.staged_for);
        self.reading.add(other.reading);
        self.oldest_staged = self.oldest_staged.max(other.oldest_staged);
        self.oldest_unread = self.oldest_unread.max(other.oldest_unread);
        self.oldest_pending = self.oldest_pending.max(other.oldest_pending);
        self.error = self.error.take().or(other.error);
        self.paused |= other.paused;
        self.gate = GateState::first_that_holds(|reason| [self.gate, other.gate].contains(&reason));
        self.throttled_for = self.throttled_for.max(other.throttled_for);
        self.set_aside += other.set_aside;
        self.busiest_keys = keys::merged([&self.busiest_keys[..], &other.busiest_keys].concat());
        self.busiest_keys.truncate(BUSIEST_KEYS);
        self.partitions.extend(other.partitions);
        self.partitions.sort_by_key(|partition| partition.partition);
        for consumer in other.consumers {
            match self.consumers.binary_search_by(|known| known.name.cmp(&consumer.name)) {
                Ok(at) => {
                    let known = &mut self.consumers[at];
                    known.pending += consumer.pending;
                    (known.idle, known.live) = (known.idle.min(consumer.idle), known.live || consumer.live);
                }
                Err(at) => self.consumers.insert(at, consumer),
            }
        }
        // A finding that several partitions share is listed only once.
        for finding in other.findings {
            if !self.findings.iter().any(|known| known.kind == finding.kind) {
                self.findings.push(finding);
            }
        }
    }
}
