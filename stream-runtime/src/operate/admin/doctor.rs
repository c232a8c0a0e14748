//! What endangers entries, in plain words. Nothing here does I/O.

use std::time::Duration;

use serde::Serialize;

use super::{GroupStatus, KeyWait, StreamStatus};
use crate::store::{GroupFacts, GroupRow, Partition, Replication, ServerFacts, Staged, StreamFacts};
use crate::support::text::number;
use crate::{EntryId, GateState};

/// Staged outputs of this age are stuck, even if no error is recorded.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// So many waiting entries are no longer a few bad ones.
const MANY_WAITING: u64 = 1000;
const FAR_BEHIND: Duration = Duration::from_secs(300);
/// A group stands still once it has read nothing for its `idle`, but at least for this long.
const LEAST_STANDSTILL: Duration = Duration::from_secs(5);

/// Something that needs attention, and its fix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How severe it is.
    pub severity: Severity,
    /// A word that programs can match, such as `no_live_consumer`.
    pub kind: &'static str,
    /// The server or group that it is about.
    pub subject: String,
    /// The name of its stream, if it is about a stream or a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// The name of its group or cursor, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// What is wrong.
    pub problem: String,
    /// What to do.
    pub fix: &'static str,
    /// How many entries of its group it holds up, or has cost.
    pub entries: u64,
}

impl Finding {
    /// The most harmful sorts first: a danger, then what holds entries up, and the more the sooner.
    pub(crate) fn rank(&self) -> impl Ord + Copy + use<> {
        let is_harmless = self.entries == 0 || self.severity >= Unknown;
        (self.severity != Danger, is_harmless, self.severity, std::cmp::Reverse(self.entries))
    }
}

pub(super) fn entries_behind(kind: &str, group: &GroupStatus) -> u64 {
    match kind {
        "dead_letters" => group.dead,
        "trimmed_unread" | "trimmed_pending" => group.lost_unread + group.lost_pending,
        "stuck_outputs" => group.staged,
        _ => group.lag + group.pending + group.waiting.saturating_sub(group.sleeping) + group.set_aside,
    }
}

/// How severe a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Entries are lost, or can be.
    Danger,
    /// Entries are stuck, or are less safe than they could be.
    Warning,
    /// Nothing is in danger, but somebody has to act.
    Notice,
    /// The server does not tell.
    Unknown,
    /// Nothing is wrong. It says what a failover or a restart would lose.
    Info,
}

use Severity::{Danger, Info, Notice, Unknown, Warning};

type Diagnosis = (Severity, &'static str, String, &'static str);

fn about(subject: &str, diagnoses: impl IntoIterator<Item = Option<Diagnosis>>) -> Vec<Finding> {
    diagnoses.into_iter().flatten().map(|diagnosis| finding(subject, diagnosis)).collect()
}

fn finding(subject: &str, (severity, kind, problem, fix): Diagnosis) -> Finding {
    Finding { severity, kind, subject: subject.to_owned(), stream: None, group: None, problem, fix, entries: 0 }
}

pub(super) fn of_server(server: &ServerFacts) -> Vec<Finding> {
    let persistence = match (server.appends, server.snapshots) {
        (Some(true), _) => match server.syncs.as_deref() {
            Some("everysec") => Some((Info, "it syncs its file each second, so a power cut loses the last second")),
            Some("no") => Some((Warning, "it leaves syncing to the system, so a power cut loses about the last 30 s")),
            _ => None,
        },
        (Some(false), Some(false)) => Some((Danger, "it saves nothing, so a restart loses every entry")),
        (Some(false), Some(true)) => {
            Some((Warning, "it saves only snapshots, so a crash loses the entries since the last"))
        }
        _ => Some((Unknown, "its persistence is unknown, since it forbids CONFIG or INFO")),
    };
    let eviction = match server.eviction.as_deref() {
        Some("noeviction") => None,
        Some(policy) if policy.starts_with("volatile") => {
            Some((Warning, format!("its eviction policy {policy} drops keys that expire when memory is full")))
        }
        Some(policy) => Some((Danger, format!("its eviction policy {policy} drops whole streams when memory is full"))),
        None => Some((Unknown, "its eviction policy is unknown, since it forbids INFO".to_owned())),
    };
    let persist = "set `appendonly yes`, and `appendfsync always` or `?fsync=true` if the last second counts too";
    let diagnoses = [
        persistence.map(|(severity, problem)| (severity, "persistence", problem.to_owned(), persist)),
        eviction.map(|(severity, problem)| (severity, "eviction", problem, "set `maxmemory-policy noeviction`")),
        server.replication.as_ref().map(of_replication),
    ];
    about(&format!("server {}", server.address), diagnoses)
}

fn of_replication(Replication { replicas, had_replicas, allows_wait, is_one_missed }: &Replication) -> Diagnosis {
    let (count, behind) = (replicas.len(), replicas.iter().filter(|is_in_step| !**is_in_step).count());
    let mend = "bring the replica back; with `?replicas=` and a number, a publish fails until then";
    let (severity, problem, fix) = match count {
        0 if *had_replicas => {
            (Warning, "its replicas have gone, so a failover loses all that was added since".to_owned(), mend)
        }
        0 => (
            Info,
            "it has no replica, so its entries are only as safe as its disk".to_owned(),
            "add one, and every publish waits for it",
        ),
        _ if !allows_wait => (
            Warning,
            "it refuses WAIT, so a failover loses the entries that its replicas do not have yet".to_owned(),
            "grant +wait, or choose a plan that has it",
        ),
        _ if behind > 0 => (
            Warning,
            format!("{behind} of its {count} replicas are behind, and a failover to one of those loses entries"),
            mend,
        ),
        _ if *is_one_missed => {
            (Warning, "a replica has gone, and a failover to it loses all that was added since".to_owned(), mend)
        }
        _ => (
            Info,
            format!("a failover loses nothing that was confirmed; its replicas in step: {count}"),
            "leave `?replicas=0` out of your URLs",
        ),
    };
    (severity, "failover", problem, fix)
}

pub(super) fn unreadable(subject: &str, error: &str) -> Finding {
    let (problem, fix) = (format!("it cannot be read in full: {error}"), "mend what the error names, and look again");
    finding(subject, (Warning, "unreadable", problem, fix))
}

pub(super) fn of_wrong_types(subject: &str, keys: &[String]) -> Vec<Finding> {
    let problem = format!("keys that it needs hold values of another type: {}", keys.join(", "));
    about(subject, [(!keys.is_empty()).then_some((Warning, "wrong_type", problem, "rename or delete those keys"))])
}

pub(super) fn subject(stream: &StreamFacts, row: &GroupRow) -> String {
    let logical = Partition::parse(&stream.short_name).map_or(stream.short_name.as_str(), |partition| partition.stream);
    format!("{} {} of {logical}", if row.is_cursor { "cursor" } else { "group" }, row.name)
}

const TRIM_SAFELY: &str = "add workers or keep a longer stream, so that the group reads entries before they are trimmed; \
                           then run `streamctl clear-losses`";

pub(super) fn of_group(stream: &StreamFacts, row: &GroupRow, facts: &GroupFacts, status: &GroupStatus) -> Vec<Finding> {
    let start = "start a worker; if the group is obsolete, remove it, since it also holds retention back";
    let gap = status.cursor.as_ref().and_then(|cursor| Some((cursor.halted, cursor.gaps.first()?)));
    let diagnoses = [
        gap.map(|(halted, gap)| {
            let fix = match halted {
                true => "it has halted: apply them from an archive, and run `streamctl cursor reset` and `clear-gaps`",
                false => "apply them from an archive, and run `streamctl cursor clear-gaps`",
            };
            (if gap.certain { Danger } else { Warning }, "gap", gap.to_string(), fix)
        }),
        unread_loss(stream, row, facts).map(|(severity, problem)| (severity, "trimmed_unread", problem, TRIM_SAFELY)),
        Some(facts.deleted + status.lost_pending).filter(|lost| *lost > 0).map(|lost| {
            let problem = format!("entries were trimmed or deleted while they were pending: at least {}", number(lost));
            (
                Danger,
                "trimmed_pending",
                problem,
                "publish them again from their source, and run `streamctl clear-losses`",
            )
        }),
        (!status.has_live_consumer())
            .then(|| (Warning, "no_live_consumer", "it has no live consumer".to_owned(), start)),
        (status.gate == GateState::BreakerOpen).then(|| {
            let fix = "see the errors with `streamctl pending`; it closes after one success, or on `streamctl resume`";
            (Warning, "breaker_open", "its breaker is open, since one entry after another has failed".to_owned(), fix)
        }),
        keys_that_are(status, KeyWait::BreakerOpen).map(|keys| {
            let fix =
                "see the errors with `streamctl pending`; each closes after one success, or on `streamctl key clear`";
            (Warning, "key_breaker_open", format!("the breakers of these keys are open: {keys}"), fix)
        }),
        keys_that_are(status, KeyWait::Paused).map(|keys| {
            (
                Notice,
                "key_paused",
                format!("these keys are paused: {keys}"),
                "run `streamctl key clear` when they may go on",
            )
        }),
        (status.dead > 0).then(|| {
            let fix = "see why with `streamctl dead list`, and then replay or purge them";
            (Notice, "dead_letters", "it has dead letters".to_owned(), fix)
        }),
        status
            .paused
            .then(|| (Notice, "paused", "it is paused".to_owned(), "run `streamctl resume` when it may go on")),
    ];
    about(&subject(stream, row), diagnoses)
}

/// Runs that fail, hang, or are held back.
pub(super) fn of_runs(stream: &StreamFacts, row: &GroupRow, facts: &GroupFacts, status: &GroupStatus) -> Vec<Finding> {
    let (failed, judged) = facts.failing;
    let failing = (failed >= 5 && 2 * failed >= judged).then(|| {
        let fix =
            "see their errors with `streamctl pending`; if a service is down, `streamctl pause` saves their attempts";
        (Warning, "failing", format!("{failed} of its latest {judged} entries have failed, and wait for a retry"), fix)
    });
    // Behind a lag, an entry may have been old when it was read.
    let held_for = facts
        .oldest_held
        .map(|id| stream.age(id))
        .filter(|age| *age > FAR_BEHIND && status.oldest_unread < Some(FAR_BEHIND));
    let hung = held_for.map(|age| {
        let fix =
            "see it with `streamctl pending`; `streamctl cancel` ends its run, and a shorter `timeout` would have";
        (
            Warning,
            "long_run",
            format!("a worker is still at an entry from {} minutes ago, and may hang", age.as_secs() / 60),
            fix,
        )
    });
    let held_back = match status.gate {
        GateState::Throttled => Some((
            "throttled",
            "a handler has throttled it, as one does when a service says that it gets too many calls".to_owned(),
            "it goes on by itself, or now on `streamctl resume`; a `rate` below the service's quota prevents this",
        )),
        GateState::AtRate => Some((
            "at_rate",
            format!(
                "its entries wait for its rate{}",
                status.rate.as_ref().map(|rate| format!(" of {rate}")).unwrap_or_default()
            ),
            "raise the rate if the service allows that; more workers do not help",
        )),
        GateState::AtLimit => Some((
            "at_limit",
            "its entries wait for a free slot of its `limit` or its `total_concurrency`".to_owned(),
            "raise that concurrency if the service allows it",
        )),
        _ => None,
    };
    about(&subject(stream, row), [failing, hung, held_back.map(|(kind, problem, fix)| (Info, kind, problem, fix))])
}

fn keys_that_are(status: &GroupStatus, reason: KeyWait) -> Option<String> {
    let keys = Vec::from_iter(status.busiest_keys.iter().filter(|it| it.reason == reason).map(|it| &*it.key));
    (!keys.is_empty()).then(|| keys.join(", "))
}

/// `standstill` is how long the group has been seen to read nothing, which is zero at the first look.
pub(super) fn of_standstill(
    stream: &StreamFacts,
    row: &GroupRow,
    status: &GroupStatus,
    standstill: Duration,
) -> Vec<Finding> {
    let fix = "see what its workers hold with `streamctl pending`: a handler may hang, or need more `concurrency`";
    let behind = status.oldest_unread.filter(|age| status.should_be_reading() && *age > FAR_BEHIND);
    let diagnosis = match standstill >= status.idle.unwrap_or(STUCK_AFTER).max(LEAST_STANDSTILL) {
        true => {
            Some(("no_progress", format!("it has unread entries, and has read none for {} s", standstill.as_secs())))
        }
        false => behind.map(|_| ("far_behind", "its oldest unread entry is more than 5 minutes old".to_owned())),
    };
    about(&subject(stream, row), [diagnosis.map(|(kind, problem)| (Warning, kind, problem, fix))])
}

pub(super) fn of_waiting(stream: &str, status: &GroupStatus) -> Vec<Finding> {
    let waiting = status.waiting.saturating_sub(status.sleeping);
    let problem = || format!("{} entries wait for a retry, or are deferred", number(waiting));
    let fix = "see their errors with `streamctl pending`; if a service is down, `streamctl pause` saves their attempts";
    let diagnosis = (waiting >= MANY_WAITING).then(|| (Warning, "many_waiting", problem(), fix));
    about(&format!("group {} of {stream}", status.group), [diagnosis])
}

pub(super) fn of_staged(stream: &StreamFacts, row: &GroupRow, staged: &[Staged]) -> Vec<Finding> {
    let is_stuck = |it: &&Staged| it.error.is_some() || it.oldest.is_some_and(|id| stream.age(id) > STUCK_AFTER);
    let oldest = staged.iter().filter(is_stuck).min_by_key(|it| (it.error.is_none(), it.oldest));
    let diagnosis = oldest.map(|Staged { target, error, .. }| {
        let (cause, fix) = match error {
            Some(error) => (&**error, "mend what the error names, and they move by themselves"),
            None => ("they have waited for over a minute", "start a worker of this group, or more of them"),
        };
        (Warning, "stuck_outputs", format!("its outputs for {target} are stuck: {cause}"), fix)
    });
    about(&subject(stream, row), [diagnosis])
}

pub(super) fn of_schedule(StreamStatus { stream, overdue, cron, .. }: &StreamStatus) -> Vec<Finding> {
    let fix = "start a worker that consumes this stream; if one runs, see its log, and check that its ACL allows the \
               keys of scheduled messages";
    let messages = (*overdue > 0)
        .then(|| (Warning, "overdue", format!("scheduled messages are overdue: {}", number(overdue)), fix));
    let tick = cron.as_ref().filter(|cron| cron.overdue).map(|_| {
        let fix = "start a worker that has it; if it is gone from the code, run `streamctl cron remove`";
        (Warning, "cron_overdue", "its cron has missed a tick".to_owned(), fix)
    });
    about(&format!("stream {stream}"), [messages, tick])
}

/// For a group on partitions, when a plain stream has their logical name.
pub(super) fn of_plain_twin(stream: &str, group: &str) -> Vec<Finding> {
    let problem = "a program uses this name without partitions, so it and the partitions share no entries".to_owned();
    let fix = "give every handler and producer the same `partitions`, and delete the plain stream once it is drained";
    about(&format!("group {group} of {stream}"), [Some((Warning, "unpartitioned", problem, fix))])
}

/// Finds entries that were trimmed unread. Workers count those before each read, and since then Redis can tell.
fn unread_loss(stream: &StreamFacts, row: &GroupRow, facts: &GroupFacts) -> Option<(Severity, String)> {
    let (erased, edge_after_erasure) = facts.erased;
    let is_only_erased =
        edge_after_erasure.is_some() && edge_after_erasure == stream.first.map(EntryId::previous).or(stream.last);
    let is_behind = !is_only_erased && Some(row.position) < stream.first.or(stream.last);
    let removed = stream.added.map(|added| added.saturating_sub(stream.length + erased));
    let since = removed.zip(row.read).filter(|_| is_behind).map_or(0, |(removed, read)| removed.saturating_sub(read));
    if let lost @ 1.. = facts.lost_unread + since {
        return Some((Danger, format!("entries were trimmed before it read them: {}", number(lost))));
    }
    // A cursor finds its own gaps.
    if row.is_cursor || !is_behind {
        return None;
    }
    match (removed, row.read) {
        (Some(0), _) | (Some(_), Some(_)) => None,
        _ if stream.first.is_none() && row.position != EntryId::ZERO => {
            Some((Danger, "entries were trimmed before it read them".to_owned()))
        }
        (Some(removed), None) if row.position == EntryId::ZERO => {
            Some((Warning, format!("entries were trimmed before it read them, or before it was created: {removed}")))
        }
        _ if row.position == EntryId::ZERO => None,
        _ => {
            Some((Unknown, "whether entries were trimmed before it read them is unknown; its position was".to_owned()))
        }
    }
}
