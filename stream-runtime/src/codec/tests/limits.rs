//! What bounds the work and the text that one entry can cause.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::*;
use crate::Json;
use crate::codec::fields::shorten;

thread_local!(static PASSES: Cell<usize> = const { Cell::new(0) });

#[derive(Serialize)]
struct Counted<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Counted<T> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        PASSES.set(PASSES.get() + 1);
        T::deserialize(from).map(Self)
    }
}

fn passes<T: DeserializeOwned + Serialize>(entry: &Entry) -> usize {
    decode::<Counted<T>>(entry).unwrap();
    PASSES.take()
}

fn numbers(prefix: &str, count: usize) -> Entry {
    Entry::new(EntryId::ZERO, (0..count).map(|n| (format!("{prefix}{n}"), "1")))
}

#[test]
fn a_plain_struct_takes_one_pass_and_a_shape_that_was_seen_before_takes_two() {
    let line = words("sku=7 qty=2 gift=1");
    assert!(passes::<Flat<Line>>(&line) > 2);
    assert_eq!([passes::<Line>(&line), passes::<Flat<Line>>(&line)], [1, 2]);
}

#[test]
fn a_dot_in_a_name_costs_no_pass_unless_the_type_may_nest_it() {
    let entry = words("city=a other.name=b");
    assert_eq!([passes::<Address>(&entry), passes::<BTreeMap<String, Value>>(&entry)], [1, 1]);
}

#[test]
fn what_is_remembered_of_one_entry_changes_no_other() {
    let line = |fields| decode::<Flat<Option<Line>>>(&words(fields));
    assert_eq!(line("sku=7 qty=2 gift=1").unwrap()["gift"], true);
    assert_eq!(line("sku=7 qty=2 gift=2").unwrap_err().field(), Some("gift"));
    assert_eq!(line("sku=7 qty=4294967296 gift=1").unwrap_err().field(), Some("qty"));
}

#[test]
fn shapes_are_forgotten_once_they_hold_more_than_1024_names() {
    type Numbers = Flat<BTreeMap<String, u8>>;
    let first = numbers("first", 3);
    let after = |others: std::ops::Range<usize>| {
        others.for_each(|other| _ = passes::<Numbers>(&numbers(&format!("{other}:"), 3)));
        passes::<Numbers>(&first)
    };
    // Checking the spelling of new names takes passes and shapes of its own, once.
    after(0..257);
    assert_eq!([after(0..1), after(0..257)], [2, 4]);
}

#[test]
fn a_number_that_looks_like_a_probe_points_to_no_field_that_is_not_there() {
    assert_has(
        decode::<Flat<One<Address>>>(&words("field=-7777777777778.5")).unwrap_err(),
        &["expected struct Address"],
    );
}

#[test]
fn a_long_message_keeps_its_start_and_its_end() {
    assert_eq!(shorten("é".repeat(400)), "é".repeat(400));
    assert_eq!(shorten("a".repeat(201) + &"z".repeat(200)), "a".repeat(80) + "…" + &"z".repeat(160));
}

#[test]
fn a_missing_field_lists_twenty_of_those_present() {
    let ending = |count| decode::<Order>(&numbers("f", count)).unwrap_err().to_string();
    assert!(ending(20).ends_with("`f19`") && ending(21).ends_with("`f19`, and more"));
}

#[test]
fn json_is_nested_127_levels_at_most() {
    let nested = |levels| Json::field("p").decode(&words(&format!("p={}{}", "[".repeat(levels), "]".repeat(levels))));
    assert!(nested(127).is_ok_and(|value: Value| value.is_array()));
    assert_has(nested(128).unwrap_err(), &["limit of 127"]);
}

#[test]
fn only_so_many_empty_lists_are_read_as_maps() {
    use crate::codec::json::{MAX_EMPTY_MAPS, from_slice};
    let is_read = [MAX_EMPTY_MAPS, MAX_EMPTY_MAPS + 1].map(|count| {
        from_slice::<Vec<std::collections::HashMap<String, u8>>>(
            format!("[{}]", vec!["[]"; count].join(",")).as_bytes(),
        )
        .is_ok()
    });
    assert_eq!(is_read, [true, false]);
}
