//! The advice for a payload that is packed into one field, when the handler names no codec.

use super::*;
use crate::{Encode, FastStream};

/// What follows "codec = " in the error, if anything does.
fn advised<T: DeserializeOwned + Serialize>(entry: &Entry) -> Option<String> {
    let error = decode::<T>(entry).unwrap_err().to_string();
    Some(error.split_once("`codec = ")?.1.strip_suffix('`')?.to_owned())
}

#[test]
fn json_in_one_field_gets_the_name_of_that_field_and_the_pointer_to_the_payload() {
    let after = r#"{"payload":{"after":{"city":"a"}}}"#;
    for (fields, codec) in [
        (format!("value={after}"), Some(r#"Json::field("value").pointer("/payload/after")"#)),
        (format!("default={after}"), Some(r#"Json::only_field().pointer("/payload/after")"#)),
        (r#"{"id":1}={"city":"a"}"#.into(), Some("Json::only_field()")),
        (r#"default={"city":"a"} other=1"#.into(), Some(r#"Json::field("default")"#)),
        (r#"data={"town":"a"}"#.into(), None),
    ] {
        assert_eq!(advised::<Address>(&words(&fields)).as_deref(), codec, "{fields}");
    }
}

#[test]
fn only_a_value_of_up_to_1_mib_is_searched_for_a_pointer() {
    let padded = |json: &str, size: usize| holding("p", json.to_owned() + &" ".repeat(size - json.len()));
    let inside = r#"{"data":{"city":"a"}}"#;
    assert!(advised::<Address>(&padded(inside, 1 << 20)).is_some());
    assert_eq!(advised::<Address>(&padded(inside, (1 << 20) + 1)), None);
    assert!(advised::<Address>(&padded(r#"{"city":"a"}"#, (1 << 20) + 1)).is_some());
}

#[test]
fn an_envelope_and_message_pack_are_known_by_their_bytes() {
    let enveloped = FastStream.encode(&json!({ "field": 1 })).unwrap().to_entry(EntryId::new(1, 0));
    let bytes = enveloped.get("__data__").unwrap();
    for advice in [advised::<Address>, advised::<One<Option<u8>>>, advised::<Vec<u8>>] {
        assert_has(advice(&enveloped).unwrap_or_default(), &["FastStream"]);
    }
    assert_ne!(advised::<Address>(&holding("other", bytes)).as_deref(), Some("FastStream"));
    assert_eq!(advised::<Address>(&holding("__data__", "text")), None);

    let packed = holding("p", b"\x81\xa5field\x01");
    assert_eq!(advised::<One<Option<u8>>>(&packed).as_deref(), Some(r#"MessagePack::field("p")"#));
    assert_eq!(advised::<Address>(&packed), None);
    assert_eq!(advised::<One<u8>>(&holding("p", b"\x91\xa5field")), None);
}

#[test]
fn protobuf_is_suggested_only_for_bytes_that_are_a_whole_number_of_its_fields() {
    let long = [&b"\x0a\x83\x01"[..], &[0; 131]].concat();
    let every_kind = b"\x08\x96\x01\x11abcdefgh\x1a\x02ab\x25abcd";
    for (value, is_protobuf) in [
        (&every_kind[..], true),
        (&long, true),
        (b"\x08\x80\x01", true),
        (&every_kind[..every_kind.len() - 1], false),
        (b"\x00\x01", false),
        (b"\x0b\x01", false),
        (b"hi", false),
        (b"\x0a\x09plaintext", false),
    ] {
        let expected = is_protobuf.then_some(r#"Protobuf::field("p")"#);
        assert_eq!(advised::<Address>(&holding("p", value)).as_deref(), expected, "{}", value.escape_ascii());
    }
}

#[test]
fn a_payload_that_uses_any_field_may_ignore_a_document() {
    assert!(decode::<One<Option<u8>>>(&words(r#"field=1 data={"field":2}"#)).is_ok());
    assert!(decode::<One<Option<Address>>>(&words(r#"field.city=a data={"field":2}"#)).is_ok());
}
