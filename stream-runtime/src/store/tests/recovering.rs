use super::prelude::*;

const PLENTY: usize = 1 << 20;

/// `<id> <deliveries> <last error>` of each, and then the ids of those that are lost.
fn summary(taken: Taken) -> String {
    let claimed = taken.claimed.into_iter();
    let claimed =
        claimed.map(|it| format!("{} {} {}", it.entry_ref, it.deliveries, it.record.unwrap_or_default().error));
    let lost = taken.lost.iter().map(|entry_ref| format!("lost {entry_ref}"));
    Vec::from_iter(claimed.map(|it| it.trim().to_owned()).chain(lost)).join(", ")
}

fn listed(owner: &str, entries: std::ops::RangeInclusive<u64>) -> Vec<Pending> {
    entries.map(|n| Pending { entry_ref: entry_ref(n), owner: owner.into(), idle: HOUR, deliveries: 1 }).collect()
}

#[test]
fn a_claim_takes_only_what_nobody_has_touched_since_the_listing() {
    let rig = Rig::with_every_lease_status();
    let (taken, looked_at) = rig.go(rig.claim("a:recovery", PLENTY, HOUR, true, &listed("a", 1..=7)));
    assert_eq!((summary(taken), looked_at), ("1-0 2, lost 5-0".into(), 7));
    assert_eq!(rig.pending_list(), "1-0 a:recovery 2, 2-0 b 1, 3-0 a 2, 7-0 b 1");
}

#[test]
fn a_claim_spares_what_was_renewed_and_takes_what_has_no_owner() {
    let rig = Rig::holding(2);
    rig.ask("XCLAIM s g '' 0 2 RETRYCOUNT 9223372036854775807 JUSTID");
    assert_eq!(summary(rig.go(rig.claim("a:recovery", PLENTY, HOUR, true, &listed("a", 1..=2))).0), "2-0 1000000001");
}

#[test]
fn a_claim_stops_at_its_bytes_and_counts_no_delivery_that_never_arrived() {
    let rig = Rig::holding(3);
    let (taken, looked_at) = rig.go(rig.claim("a", 6, NOW, false, &listed("a", 1..=3)));
    assert_eq!((summary(taken), looked_at), ("1-0 1, 2-0 1".into(), 2));
}

#[test]
fn a_claimed_entry_has_the_bytes_that_were_published() {
    let rig = Rig::holding(0);
    let values = [0, 31, 32, 256, 70_000].map(|length| vec![0xc1; length]).into_iter().chain([b"007".to_vec()]);
    let fields =
        Vec::from_iter(values.chain(vec![vec![]; 40_000]).enumerate().map(|(n, value)| (n.to_string(), value)));
    let message = fields.iter().fold(crate::Message::new(), |message, (name, value)| message.field(name, value));
    rig.tokio.block_on(rig.store.add("s", &[message]));
    rig.ask("XREADGROUP GROUP g a STREAMS s >");
    let rows = rig.go(rig.pending(entry_ref(0), None, NOW, 1));
    let entry = rig.go(rig.claim("a", 1, NOW, false, &rows)).0.claimed.remove(0).entry;
    assert!(entry.fields().eq(fields.iter().map(|(name, value)| (name.as_bytes(), &value[..]))));
}

#[test]
fn a_large_claim_gives_each_entry_its_record_with_few_lookups() {
    let rig = Rig::holding(1002);
    rig.go(rig.write_record(
        entry_ref(1002),
        LEASE,
        &crate::retry::verdict::FailureRecord { error: "last".into(), ..Default::default() },
    ));
    rig.ask("CONFIG RESETSTAT");
    let taken = rig.go(rig.claim("a", PLENTY, NOW, false, &listed("a", 1..=1002))).0;
    assert!(summary(taken).ends_with("1000-0 1, 1001-0 1, 1002-0 1 last"));
    let stats = rig.ask("INFO commandstats");
    let lookups = stats.split("cmdstat_xpending:calls=").nth(1).and_then(|rest| rest.split(',').next()).unwrap();
    assert!(lookups.parse::<u32>().unwrap() < 20, "{lookups}");
}

#[test]
fn a_claim_fetches_adjacent_entries_together_and_never_one_that_it_was_not_asked_for() {
    let rig = Rig::holding(0);
    (1..=40).for_each(|n| _ = rig.ask(&format!("XADD s 1-{n} f v")));
    rig.ask("XREADGROUP GROUP g a STREAMS s >; XACK s g 1-21; CONFIG SET slowlog-log-slower-than 0");
    let rows = rig.go(rig.pending(entry_ref(0), None, NOW, 99));
    assert_eq!(rig.go(rig.claim("a", PLENTY, NOW, false, &rows)).0.claimed.len(), 39);
    let log = rig.ask("SLOWLOG GET 128");
    let mut ranges =
        Vec::from_iter(log.split("XRANGE s ").skip(1).map(|rest| Vec::from_iter(rest.split(' ').take(2)).join("..")));
    ranges.reverse();
    assert_eq!(ranges, ["1-1..1-1", "1-2..1-4", "1-5..1-11", "1-12..1-20", "1-22..1-40"]);
}

#[test]
fn only_a_waiting_entry_is_taken_when_it_is_due() {
    let rig = Rig::holding(7);
    rig.ask("XCLAIM s g _waiting 0 1 5 7 JUSTID; XACK s g 3 4; XDEL s 4 5; HSET @errors 2-0 old 3-0 old");
    rig.ask("ZADD @retry 1 1-0 2 2-0 3 3-0 4 4-0 5 5-0 99999999999999 7-0");
    let (taken, next) = rig.go(rig.take_due(9, PLENTY, Choice::LongestDue));
    assert_eq!((summary(taken), next > Some(HOUR)), ("1-0 2, lost 4-0, lost 5-0".into(), true));
    assert_eq!(rig.pending_list(), "1-0 a:recovery 2, 2-0 a 1, 6-0 a 1, 7-0 _waiting 1");
    assert_eq!([rig.ask("ZRANGE @retry 0 -1"), rig.ask("HKEYS @errors")], ["7-0", "2-0"]);
}

#[test]
fn taking_due_entries_stops_at_its_bytes_and_keeps_the_two_streams_apart() {
    let rig = Rig::holding(1);
    rig.ask("XADD @replay 1 f v; XREADGROUP GROUP g _waiting STREAMS @replay >; XCLAIM s g _waiting 0 1 RETRYCOUNT 4");
    rig.ask("ZADD @retry 1 replay:1-0 2 1-0");
    let take = || Some(rig.go(rig.take_due(9, 1, Choice::LongestDue))).map(|(taken, next)| (summary(taken), next));
    assert_eq!([take(), take()], [Some(("replay:1-0 2".into(), Some(NOW))), Some(("1-0 5".into(), None))]);
}

#[test]
fn only_a_waiting_entry_without_a_due_time_gets_one_again() {
    let rig = Rig::holding(4);
    rig.ask("XCLAIM s g _waiting 0 1 2; XACK s g 4; ZADD @retry 99999999999999 1-0");
    rig.go(rig.reschedule(&[1, 2, 3, 4].map(entry_ref)));
    assert_eq!(rig.ask("ZRANGE @retry 0 -1"), "2-0 1-0");
}

#[test]
fn a_survey_counts_the_holders_of_both_streams_and_outlives_a_missing_group() {
    let rig = Rig::holding(2);
    rig.ask(
        "XADD @replay 1 f v; XREADGROUP GROUP g b STREAMS @replay >; XACK s g 1; ZADD @retry 1 x; ZADD @order 0 y 0 z",
    );
    let [plain, ordered] = [false, true]
        .map(|ordered| rig.go(rig.on_terms(Terms { keeps_order: ordered, ..TERMS }).summarize_pending()).unwrap());
    let holders = Vec::from_iter(plain.holders.iter().map(|it| (it.replay, &*it.name, it.pending)));
    assert_eq!(holders, [(false, "a", 1), (true, "b", 1)]);
    assert_eq!((plain.settled_up_to, plain.scheduled, ordered.scheduled), (id(2).previous(), 1, 3));
    rig.ask("DEL @replay");
    assert_eq!(rig.go(rig.summarize_pending()).unwrap().holders.len(), 1);
    for harm in ["XGROUP DESTROY s g; XGROUP CREATE s other 0", "DEL s"] {
        rig.ask(harm);
        assert!(rig.go(rig.summarize_pending()).is_none());
    }
}
