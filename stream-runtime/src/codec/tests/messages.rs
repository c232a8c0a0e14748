//! A message's headers, and the sizes that the limits are checked against.

use std::time::Duration;

use crate::Message;
use crate::codec::{Action, Outputs};

fn headers_of(message: &Message) -> Vec<String> {
    let header = |(name, value): (&[u8], &[u8])| {
        let name = name.strip_prefix(crate::entry::HEADER.as_bytes())?;
        Some(format!("{}={}", name.escape_ascii(), value.escape_ascii()))
    };
    message.stored_fields().filter_map(header).collect()
}

#[test]
fn a_header_has_its_last_value_and_one_that_is_inherited_never_replaces_it() {
    let message = Message::new().header("tenant", "old").header("user", "ann").header("tenant", "bakery");
    assert_eq!(headers_of(&message), ["user=ann", "tenant=bakery"]);
    assert_eq!(message.header_sizes(), (2, "userann".len() + "tenantbakery".len()));
    let inherited = [("tenant", "other"), ("request", "7")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(headers_of(&message.inheriting(&inherited)), ["user=ann", "tenant=bakery", "request=7"]);
}

#[test]
fn the_quick_size_counts_headers_and_the_trace() {
    for length in [3, 500] {
        let text = "v".repeat(length);
        let message = Message::new().event_id("id").header("tenant", &text).traced(vec![("_traceparent", text)]);
        assert!((message.size()..message.size() + 32).contains(&message.stored_size()));
    }
}

#[test]
fn an_action_counts_its_key_and_its_message() {
    let (message, key) = (Message::new().field("sku", "tea"), || "cart".to_owned());
    let schedule = Action::Schedule { key: key(), when: Duration::ZERO.into(), message: message.clone() };
    let actions = [Action::Add(message), schedule, Action::Cancel { key: key() }];
    assert_eq!(actions.map(|it| it.size()), [6, 10, 4]);
}

#[test]
fn the_outputs_of_two_runs_differ_even_if_they_are_alike() {
    let outputs = [Outputs::default(), Outputs::default()];
    assert_eq!(Vec::from_iter(outputs.iter().map(|other| *other == outputs[0])), [true, false]);
}

#[test]
fn a_stored_message_keeps_its_bytes_and_a_signal_counts_all_of_its_own() {
    let stored = crate::Message::new().field("f", "v").to_stored();
    assert_eq!(crate::Message::from_stored(stored.clone()).to_stored(), stored);
    let (group, key, name) = ("g".into(), "key".into(), "named".into());
    assert_eq!(crate::codec::Action::Signal { group, key, name, json: vec![0; 7] }.size(), 3 + 5 + 7);
}
