use super::prelude::*;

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
    let rows = rig.go(rig.pending(id(0), None, NOW, 1));
    let entry = rig.go(rig.claim("a", 1, NOW, false, &rows)).0.claimed.remove(0).entry;
    assert!(entry.fields().eq(fields.iter().map(|(name, value)| (name.as_bytes(), &value[..]))));
}

#[test]
fn a_large_claim_gives_each_entry_its_failures_of_format_1_with_few_lookups() {
    let rig = Rig::holding(1002);
    rig.ask("HSET @errors 1002-0 1~0~0~last; CONFIG RESETSTAT");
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
    let rows = rig.go(rig.pending(id(0), None, NOW, 99));
    assert_eq!(rig.go(rig.claim("a", PLENTY, NOW, false, &rows)).0.claimed.len(), 39);
    let log = rig.ask("SLOWLOG GET 128");
    let mut ranges =
        Vec::from_iter(log.split("XRANGE s ").skip(1).map(|rest| Vec::from_iter(rest.split(' ').take(2)).join("..")));
    ranges.reverse();
    assert_eq!(ranges, ["1-1..1-1", "1-2..1-4", "1-5..1-11", "1-12..1-20", "1-22..1-40"]);
}

#[test]
fn only_a_waiting_entry_without_a_due_time_gets_one_again() {
    let rig = Rig::holding(4);
    rig.ask("XCLAIM s g _waiting 0 1 2; XACK s g 4; ZADD @retry 99999999999999 1-0");
    rig.go(rig.reschedule(&[1, 2, 3, 4].map(entry_ref)));
    assert_eq!(rig.ask("ZRANGE @retry 0 -1"), "2-0 1-0");
}

#[test]
fn a_survey_counts_the_holders_and_what_the_room_lacks_and_outlives_a_missing_group() {
    let rig = Rig::holding(3);
    rig.go(rig.wait(&[waiting(3, HOUR)]));
    for (harm, lacks) in [("XACK s g 1", [false, false]), ("DEL @copies", [false, true]), ("DEL @retry", [true, true])]
    {
        rig.ask(harm);
        let it = rig.go(rig.summarize_pending()).unwrap();
        assert_eq!(Vec::from_iter(it.holders.iter().map(|it| (&*it.name, it.pending))), [("_waiting", 1), ("a", 1)]);
        assert_eq!((it.settled_up_to, [it.has_stray_markers, it.needs_repair]), (id(2).previous(), lacks));
    }
    for harm in ["XGROUP DESTROY s g; XGROUP CREATE s other 0", "DEL s"] {
        rig.ask(harm);
        assert!(rig.go(rig.summarize_pending()).is_none());
    }
}

#[test]
fn a_survey_finds_entries_without_an_owner_and_takes_no_held_entry_for_a_marker() {
    let rig = Rig::holding(3);
    rig.disown(1);
    let it = rig.go(rig.summarize_pending()).unwrap();
    assert!(it.holders.iter().any(|it| it.name.is_empty()) && !it.has_stray_markers);
    rig.ask("ZADD @unlisted 0 A9-A0");
    assert!(!rig.go(rig.summarize_pending()).unwrap().has_stray_markers);
}

#[test]
fn an_entry_whose_due_time_was_evicted_keeps_its_record_or_gets_one() {
    let rig = Rig::holding(2);
    rig.go(rig.wait(&[waiting_for(WaitCause::Sleep, 1, HOUR)]));
    rig.ask("XCLAIM s g _waiting 0 2; DEL @retry");
    rig.go(rig.reschedule(&[1, 2].map(entry_ref)));
    assert_eq!(["1-0", "2-0"].map(|id| rig.unpack("@records", id).remove(2)), ["sleep", "retry"]);
}

#[test]
fn a_repair_gives_due_times_even_on_a_full_server_and_copies_only_what_is_missing_a_page_at_a_time() {
    let rig = Rig::holding(2);
    (3..=4).for_each(|n| {
        _ = rig.ask(&format!("XADD s {n} f {}; XREADGROUP GROUP g a STREAMS s >", "v".repeat(SCRIPT_BYTES)))
    });
    rig.go(rig.wait(&[1, 2, 3, 4].map(|n| waiting(n, HOUR))));
    rig.replay(1);
    rig.ask("DEL @retry @copies; XDEL s 2; CONFIG SET maxmemory 1");
    assert!(rig.go(rig.repair_room("0")).1);
    assert_eq!([rig.ask("ZCARD @retry"), rig.ask("EXISTS @copies")], ["5", "0"]);
    rig.forbid("hscan");
    assert!(rig.go(rig.repair_room("0")).1, "it has nothing more to do until there is memory");
    rig.ask("CONFIG SET maxmemory 0; ACL SETUSER default +hscan");
    assert_eq!([(); 3].map(|()| rig.go(rig.repair_room("0")).1), [false, false, true]);
    assert_eq!(rig.sorted("HKEYS @copies"), "1-0 3-0 4-0");
}

#[test]
fn leases_in_the_room_are_ended_only_as_listed_and_never_those_of_a_plain_worker_that_may_be_running() {
    let rig = Rig::holding(6);
    rig.go(rig.wait(&[1, 2, 3, 4, 5].map(|n| WaitingEntry::held(entry_ref(n), LEASE, None))));
    rig.set_aside(&[(6, "k")]);
    rig.ask("HSET @info terms:plain 9~1~plain terms:ordered 9~1~ordered");
    [("2-0", "plain"), ("3-0", "ordered")]
        .into_iter()
        .for_each(|(id, owner)| rig.pack("@records", id, &format!("1,'{owner}','retry','',2,''")));
    let mut leases = rig.go(rig.leases(9));
    (leases[3].deliveries, leases[4].owner) = (2, "b".into());
    assert_eq!((leases.len(), rig.go(rig.end_leases(true, &leases))), (5, 2));
    assert!(rig.room().starts_with("1-0 due, 3-0 due, 2-0 leased"));
}

#[test]
fn entries_whose_ids_are_beyond_luas_numbers_are_claimed_too() {
    let rig = Rig::holding(0);
    (0..9).for_each(|n| _ = rig.ask(&format!("XADD s 1-{} f v", (1_u64 << 55) + n)));
    rig.ask("XREADGROUP GROUP g a STREAMS s >");
    let rows = rig.go(rig.pending(id(0), None, NOW, 99));
    assert_eq!(rig.go(rig.claim("a", PLENTY, NOW, false, &rows)).0.claimed.len(), 9);
}
