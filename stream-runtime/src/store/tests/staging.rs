//! The cases of staging that the model does not reach.

use super::rig::{DEDUPING, HOUR, NOW, Rig, entry_ref};
use super::scheduling::scheduled;
use crate::EntryId;
use crate::codec::{Action, Message, Outputs};
use crate::store::LastCopy;
use crate::store::group::{Completion, OutputRules, RunStatus, RunWithOutputs};

pub(super) fn outputs(messages: impl IntoIterator<Item = (&'static str, String)>) -> Outputs {
    let messages =
        messages.into_iter().map(|(target, text)| (target.to_owned(), Action::Add(Message::new().field("o", text))));
    Outputs { messages: messages.collect(), bytes: 0 }
}

pub(super) fn run<'a>(entries: &[u64], outputs: &'a Outputs) -> [RunWithOutputs<'a>; 1] {
    let completion = |n: &u64| Completion { entry_ref: entry_ref(*n), idempotency_key: None };
    [RunWithOutputs { completions: entries.iter().map(completion).collect(), outputs, reports: Outputs::default() }]
}

impl Rig {
    fn stage(&self, n: u64) {
        self.ask("SET t in-the-way");
        let answer =
            self.go(self.complete_with_outputs(&run(&[n], &outputs([("t", n.to_string())])), Default::default()));
        assert_eq!(answer, (vec![RunStatus::Counts], true));
        self.ask("DEL t");
    }

    /// Returns what has arrived.
    fn forward_all(&self) -> String {
        for target in (0..10).map_while(|_| self.go(self.take_staged(1, NOW)).pop()) {
            let page = self.go(self.read_staged(&target, EntryId::ZERO, 9));
            let mark = if page.is_empty() { None } else { Some(self.go(self.forward(&target, EntryId::ZERO, &page))) };
            self.go(self.confirm_forwarded(&target, &Ok(mark), NOW));
        }
        assert_eq!(self.ask("EXISTS @staged"), "0", "forwarding does not end");
        self.texts("t").join(" ")
    }

    /// The one value of each output in a target or a staging stream.
    pub(super) fn texts(&self, stream: &str) -> Vec<String> {
        let words = self.ask(&format!("XRANGE {stream} - +"));
        let value = |word: &str| word.rsplit(char::REPLACEMENT_CHARACTER).next().unwrap().to_owned();
        words.split_whitespace().skip(2).step_by(3).map(value).collect()
    }
}

#[test]
fn a_staging_stream_that_ends_and_begins_again_keeps_its_epoch_even_if_the_clock_has_gone_back() {
    let rig = Rig::holding(3);
    rig.stage(1);
    rig.ask("EVAL return~redis.call('XADD',KEYS[1],ARGV[1],'fields',cmsgpack.pack('o','later')) 1 @staged=t 9999999999999-5");
    assert_eq!((rig.forward_all(), rig.ask("EXISTS @staged @staged=t")), ("1 later".into(), "0".into()));
    rig.stage(2);
    assert_eq!(rig.firsts("XRANGE @staged=t - +"), "9999999999999-6");
    assert_eq!((rig.forward_all(), rig.ask("HLEN {t}:forwarded")), ("2".into(), "1".into()));
}

#[test]
fn nothing_is_lost_if_a_staging_stream_is_made_anew_or_falls_behind_its_mark() {
    for damage in ["DEL @staged=t", "DEL @staging", "PING"] {
        let rig = Rig::holding(2);
        rig.stage(1);
        let epoch = rig.ask("HGET @staging epoch:t");
        rig.ask(&format!("HSET {{t}}:forwarded {epoch} 9999999999999-0; {damage}"));
        rig.stage(2);
        assert_eq!(rig.forward_all(), if damage == "DEL @staged=t" { "2" } else { "1 2" }, "{damage}");
    }
}

#[test]
fn a_script_that_cannot_settle_adds_no_output() {
    let denied = ["xack", "xadd", "zadd", "zrem", "hset", "hdel", "zremrangebyrank"]
        .map(|it| format!("ACL SETUSER default -{it}"));
    let in_the_way = ["@staged", "@staging", "@staged=u", "@holders", "@successes", "@retry", "@records", "@copies"]
        .map(|key| format!("SET {key} x"));
    for fault in denied.iter().chain(&in_the_way).map(String::as_str).chain(["CONFIG SET maxmemory 1"]) {
        let (rig, outputs) = (Rig::holding(1), outputs([("t", "1".into()), ("u", "2".into())]));
        rig.ask(&format!("SET u in-the-way; {fault}"));
        let mut runs = run(&[1], &outputs);
        runs[0].completions[0].idempotency_key = Some("k");
        rig.refusal(rig.on_terms(DEDUPING).complete_with_outputs(&runs, OutputRules::default()));
        assert_eq!((rig.ask("EXISTS t"), rig.pending_list()), ("0".into(), "1-0 a 1".into()), "{fault}");
    }
}

#[test]
fn a_run_counts_only_while_all_its_entries_are_pending_or_ours_are_the_last_copies() {
    use RunStatus::*;
    let (rig, outputs) = (Rig::with_every_lease_status(), outputs([("t", "1".into())]));
    let status = |entries: &[u64], is_surely_ours| {
        let last_copies = LastCopy { is_surely_ours, ..LastCopy::default() };
        let rules = OutputRules { last_copies, ..Default::default() };
        rig.go(rig.complete_with_outputs(&run(entries, &outputs), rules)).0[0]
    };
    let refused = [status(&[1, 4], true), status(&[4], true), status(&[6], false), status(&[4, 6], true)];
    assert_eq!((refused, rig.texts("t").len()), ([PartlyPending, Late, Gone, Gone], 0));
    assert_eq!([status(&[1, 2, 3, 5, 7], false), status(&[6], true)], [Counts; 2]);
    assert_eq!((rig.texts("t").len(), rig.pending_list()), (2, String::new()));
}

#[test]
fn a_cause_is_reported_once_and_forgotten_when_the_outputs_move() {
    let rig = Rig::holding(2);
    rig.stage(1);
    let target = rig.go(rig.take_staged(1, NOW)).remove(0);
    let confirm = |answer| (rig.go(rig.confirm_forwarded(&target, &answer, NOW)), rig.ask("HGET @staging error:t"));
    assert_eq!(confirm(Err("full".into())), ((true, true), "full".into()));
    assert_eq!(confirm(Err("full".into())), ((true, false), "full".into()));
    assert_eq!(confirm(Ok(None)), ((true, false), String::new()));
    assert_eq!(rig.ask("HEXISTS @staging error:t"), "0");
}

#[test]
fn changes_to_a_schedule_are_made_at_once_or_staged_in_order_with_their_due_times() {
    for is_in_the_way in [false, true] {
        let rig = Rig::holding(1);
        rig.ask(if is_in_the_way { "SET {t}:scheduled x" } else { "PING" });
        let changes = [scheduled("a", HOUR), scheduled("b", HOUR), Action::Cancel { key: "a".into() }];
        let outputs = Outputs { messages: changes.map(|change| ("t".to_owned(), change)).into(), bytes: 0 };
        let (_, has_staged) = rig.go(rig.complete_with_outputs(&run(&[1], &outputs), Default::default()));
        assert_eq!(has_staged, is_in_the_way);
        if is_in_the_way {
            let target = rig.go(rig.take_staged(1, NOW)).remove(0);
            let page = rig.go(rig.read_staged(&target, EntryId::ZERO, 9));
            assert!(!page[0].get("change").unwrap().contains(&b'+'), "a delay is staged as a time");
            assert!(rig.refusal(rig.forward(&target, EntryId::ZERO, &page)).contains("WRONGTYPE"));
            rig.ask("DEL {t}:scheduled");
            rig.forward_all();
        }
        assert_eq!(rig.ask(&format!("ZRANGEBYSCORE {{t}}:scheduled {} +inf", rig.now() + 1_800_000)), "b");
        assert_eq!(rig.ask("EXISTS t {t}:scheduled=quiet"), "1");
    }
}

#[test]
fn an_event_is_added_once_and_never_without_its_record() {
    let rig = Rig::empty();
    let add = async |events: &[&str]| {
        let messages = Vec::from_iter(events.iter().map(|id| Message::new().field("o", id).event_id(*id)));
        rig.store.add_once("s", &messages, HOUR).await.map_err(|(error, _)| error)
    };
    let ids = rig.go(add(&["a", "b", "a"]));
    assert_eq!((rig.go(add(&["b", "a"])), ids[2]), (vec![ids[1], ids[0]], ids[0]));
    rig.forbid("zadd");
    rig.refusal(add(&["c"]));
    assert_eq!(rig.ask("XLEN s"), "2");
}

#[test]
fn an_output_joins_those_that_are_staged_under_their_epoch_with_the_time_in_its_id() {
    let rig = Rig::holding(2);
    rig.ask("HSET @staging epoch:t abc~5-0");
    let before = rig.now();
    rig.stage(1);
    rig.go(rig.complete_with_outputs(&run(&[2], &outputs([("t", "2".into())])), Default::default()));
    let staged = rig.firsts(&format!("XRANGE @staged=t {before} +"));
    assert_eq!((staged.split(' ').count(), rig.ask("HGET @staging epoch:t")), (2, "abc".into()));
    assert_eq!(rig.forward_all(), "1 2");
}

#[test]
fn a_run_that_counts_writes_its_dedupe_record_even_on_a_full_server_and_a_late_one_leaves_it() {
    let (rig, outputs) = (Rig::holding(1), outputs([("t", "1".into())]));
    let mut runs = run(&[1], &outputs);
    runs[0].completions[0].idempotency_key = Some("k");
    rig.ask("CONFIG SET maxmemory 1");
    let rules = OutputRules { frees_memory: true, last_copies: LastCopy::default() };
    for status in [RunStatus::Counts, RunStatus::Late] {
        assert_eq!(rig.go(rig.on_terms(DEDUPING).complete_with_outputs(&runs, rules)).0, [status]);
        assert_eq!(rig.ask("ZRANGE @successes 0 -1"), "k");
    }
}

#[test]
fn a_replayed_entry_that_is_gone_has_been_settled() {
    let (rig, outputs) = (Rig::holding(0), outputs([("t", "1".into())]));
    let mut runs = run(&[1], &outputs);
    runs[0].completions[0].entry_ref.replay = true;
    let rules =
        OutputRules { last_copies: LastCopy { is_surely_ours: true, ..LastCopy::default() }, ..Default::default() };
    assert_eq!(rig.go(rig.complete_with_outputs(&runs, rules)).0, [RunStatus::Late]);
}

#[test]
fn a_batch_can_be_longer_than_luas_stack() {
    let (rig, outputs) = (Rig::holding(0), outputs([]));
    let runs = run(&Vec::from_iter(1..=9000), &outputs);
    assert_eq!(rig.go(rig.complete_with_outputs(&runs, Default::default())).0, [RunStatus::Gone]);
}

#[test]
fn a_page_is_forwarded_once_and_only_as_far_as_its_target_takes_it() {
    let rig = Rig::holding(2);
    [1, 2].into_iter().for_each(|n| rig.stage(n));
    // It has one id left.
    rig.ask(&format!("XADD t {}-{} o 0", u64::MAX, u64::MAX - 1));
    let target = rig.go(rig.take_staged(1, NOW)).remove(0);
    let page = rig.go(rig.read_staged(&target, EntryId::ZERO, 9));
    assert_eq!([(); 2].map(|()| rig.go(rig.forward(&target, EntryId::ZERO, &page))), [page[0].id(); 2]);
    // The target lacks what this page follows.
    assert_eq!(rig.go(rig.forward(&target, page[1].id(), &page[1..])), page[0].id());
    assert!(rig.refusal(rig.forward(&target, EntryId::ZERO, &page[1..])).contains("exhausted"));
    assert_eq!(rig.texts("t"), ["0", "1"]);
}

#[test]
fn a_target_with_nothing_staged_keeps_its_last_id() {
    let rig = Rig::holding(0);
    rig.ask("HSET @staging epoch:t abc~5-0; ZADD @staged 1 t");
    assert_eq!([rig.forward_all(), rig.ask("HGET @staging epoch:t")], ["", "abc 5-0"]);
}

#[test]
fn a_turn_from_before_a_failover_gets_no_outputs_that_were_staged_after_it() {
    let rig = Rig::holding(2);
    rig.stage(1);
    let before = rig.go(rig.take_staged(1, NOW)).remove(0);
    assert_eq!(rig.go(rig.read_confirmed(&before, EntryId::ZERO, 9)).map(|page| page.len()), Some(1));
    rig.ask("DEL @staged @staging @staged=t");
    rig.stage(2);
    assert!(rig.go(rig.read_confirmed(&before, EntryId::ZERO, 9)).is_none());
    assert_eq!(rig.forward_all(), "2");
}

#[test]
fn an_entry_that_has_only_its_copy_left_counts_and_only_a_run_that_counts_is_on_record() {
    let (rig, outputs) = (Rig::holding(2), outputs([("t", "1".into())]));
    rig.go(rig.wait(&[super::rig::waiting(1, HOUR)]));
    rig.ask("XDEL s 1; XACK s g 1 2");
    let runs = [(1, "i"), (2, "j")].map(|(n, key)| RunWithOutputs {
        completions: vec![Completion { entry_ref: entry_ref(n), idempotency_key: Some(key) }],
        outputs: &outputs,
        reports: Outputs::default(),
    });
    let statuses = rig.go(rig.on_terms(DEDUPING).complete_with_outputs(&runs, OutputRules::default())).0;
    assert_eq!((statuses, rig.ask("ZRANGE @successes 0 -1")), (vec![RunStatus::Counts, RunStatus::Late], "i".into()));
}

#[test]
fn a_target_that_was_taken_before_the_clock_stepped_back_is_forwarded() {
    let rig = Rig::holding(1);
    rig.stage(1);
    rig.ask("ZADD @staged 9e12 t");
    assert_eq!(rig.forward_all(), "1");
}

#[test]
fn a_shorter_window_holds_at_once_and_a_stream_that_refuses_an_event_says_why() {
    let rig = Rig::empty();
    let add =
        async |id| rig.store.add_once("s", &[Message::new().event_id(id)], HOUR).await.map_err(|(error, _)| error);
    rig.ask("HSET {s}:published=%ids old 1-0; ZADD {s}:published=%ends 9e12 old");
    rig.go(add("old"));
    assert_eq!(rig.ask("XLEN s"), "1");
    rig.ask("SET s in-the-way");
    assert!(rig.refusal(add("new")).contains("WRONGTYPE"));
}
