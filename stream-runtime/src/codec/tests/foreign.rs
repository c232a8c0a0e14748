//! Pointers, envelopes and MessagePack: what they read, and how they refuse.

use super::*;
use crate::{Encode, FastStream, Json, Message};

fn at<T: DeserializeOwned>(pointer: &str, json: &str) -> Result<T, CodecError> {
    Json::field("p").pointer(pointer).decode(&holding("p", json))
}

#[test]
fn a_pointer_follows_keys_indexes_escapes_and_strings_that_hold_json() {
    let json =
        r#"{"a/b": {"~": [5, 340282366920938463463374607431768211455]}, "": 1, "s": "{\"t\": \"[8]\"}", "n": null}"#;
    assert_eq!(at::<u128>("/a~1b/~0/1", json).unwrap(), u128::MAX);
    assert_eq!(at::<u8>("/", json).unwrap(), 1);
    assert_eq!(at::<u8>("/s/t/0", json).unwrap(), 8);
    assert_eq!(at::<Vec<u8>>("s/t", json).unwrap(), [8]);
    assert_eq!(at::<String>("/s/t", json).unwrap(), "[8]");
    assert_eq!(at::<Option<u8>>("/n/deeper", json).unwrap(), None);
}

#[test]
fn a_pointer_that_finds_nothing_says_what_is_there_even_for_an_option() {
    let refusal = |pointer| at::<Option<u8>>(pointer, r#"{"list": [1, 2], "data_base64": "AA=="}"#).unwrap_err();
    assert_has(refusal("/data"), &["`/data` finds nothing", r#"["list", "data_base64"]"#]);
    let many = json!(std::collections::BTreeMap::from_iter((10..30).map(|key| (key, 0)))).to_string();
    assert_has(at::<u8>("/a", &many).unwrap_err(), &[r#""20", "21"]"#]);
    assert_has(refusal("/list/2"), &["`2` is not in the list of 2 items"]);
    assert_has(refusal("/list/0/x"), &["`x` is not in the plain value"]);
    assert_has(refusal("/list"), &["at `/list`", "expected u8"]);
    assert_has(at::<u8>("/a/b", r#"{"a": null}"#).unwrap_err(), &["`null` on the way", "`Option`"]);
    assert_has(at::<u8>("/a", r#"{"a": 1"#).unwrap_err(), &["expected JSON text"]);
    assert_has(at::<u8>("/a", "default").unwrap_err(), &["null_value"]);
    assert_has(at::<u8>("/body", r#"s:2:"{}";"#).unwrap_err(), &["PHP", "`serializer`"]);
}

#[test]
fn only_the_part_that_is_decoded_has_a_limit_on_nesting() {
    let json = format!(r#"{{"deep": {}{}, "n": 1}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(at::<u8>("/n", &json).unwrap(), 1);
    assert_has(at::<Value>("/deep", &json).unwrap_err(), &["limit of 127 levels"]);
}

#[test]
fn only_field_needs_exactly_one_and_keeps_its_name_from_the_log() {
    let read = |fields| Codec::<u8>::decode(&Json::only_field(), &words(fields));
    assert_eq!(read("any=7 _event_id=e").unwrap(), 7);
    assert_has(read("a=1 b=2").unwrap_err(), &["exactly one field", "`a`, `b`"]);
    assert_eq!(read("secret=x").unwrap_err().field(), None);
    for codec in [Json::only_field(), Json::field("p").pointer("/a")] {
        assert_has(codec.encode(&1).unwrap_err(), &["only decode"]);
    }
}

#[test]
fn only_the_text_that_is_named_as_the_null_value_is_read_as_null() {
    let read = |fields| Codec::<Option<u8>>::decode(&Json::field("p").null_value("default"), &words(fields));
    assert_eq!([read("p=default").unwrap(), read("p=7").unwrap()], [None, Some(7)]);
    assert!(!read("p=s:1").unwrap_err().to_string().contains("PHP"));
}

#[test]
fn a_codec_says_where_its_payload_is_and_finds_no_headers_unless_it_has_an_envelope() {
    fn layout(codec: impl Codec<Value>) -> Value {
        json!(codec.__layout())
    }
    assert_eq!(layout(Fields), json!({ "codec": "Fields" }));
    assert_eq!(layout(Json::field("p").pointer("/a")), json!({ "codec": "Json", "field": "p", "pointer": "/a" }));
    assert_eq!(layout(FastStream), json!({ "codec": "FastStream", "field": "__data__" }));
    #[cfg(feature = "msgpack")]
    assert_eq!(layout(crate::MessagePack::field("p")), json!({ "codec": "MessagePack", "field": "p" }));
    assert_eq!(Codec::<Value>::headers(&Fields, &words("a=1")), []);
}

fn envelope(message: &Message) -> Vec<u8> {
    message.to_entry(EntryId::new(1, 0)).get("__data__").unwrap().to_vec()
}

fn open(bytes: impl AsRef<[u8]>) -> Decoded {
    FastStream.decode(&holding("__data__", bytes))
}

#[test]
fn the_last_value_of_a_header_is_in_the_envelope_of_either_form() {
    for message in [FastStream.encode(&[1]), FastStream.encode_as_json(&[1])] {
        let message =
            message.unwrap().header("tenant", "a".repeat(70_000)).field("extra", "kept").header("tenant", "Zoë");
        let entry = message.to_entry(EntryId::new(1, 0));
        let expected = [("content-type", "application/json"), ("tenant", "Zoë")];
        assert_eq!(
            Codec::<Value>::headers(&FastStream, &entry),
            expected.map(|(name, value)| (name.into(), value.into()))
        );
        assert_eq!((open(envelope(&message)).unwrap(), entry.get("extra")), (json!([1]), Some(&b"kept"[..])));
    }
}

#[test]
fn a_header_of_up_to_64_kib_goes_into_the_envelope() {
    let message = FastStream.encode(&1).unwrap().header("tenant", "a".repeat(65_000));
    assert_eq!(Codec::<Value>::headers(&FastStream, &message.to_entry(EntryId::new(1, 0))).len(), 2);
}

#[test]
fn the_content_type_says_whether_a_body_is_text_bytes_or_json() {
    let with = |content_type: Value| {
        holding("__data__", json!({ "data": "ab", "headers": { "content-type": content_type } }).to_string())
    };
    assert_eq!(FastStream.decode(&with("text/plain".into())).ok(), Some(json!("ab")));
    assert_eq!(FastStream.decode(&with("".into())).ok(), Some(serde_bytes::ByteBuf::from("ab")));
    assert!(Codec::<String>::decode(&FastStream, &with("application/json".into())).is_err());
}

#[test]
fn an_envelope_is_in_the_field_payload_only_on_a_channel() {
    let bytes = envelope(&FastStream.encode(&1).unwrap());
    let read = |id, field| Codec::<u8>::decode(&FastStream, &Entry::new(id, [(field, &bytes)])).is_ok();
    assert_eq!(["payload", "__data__"].map(|field| read(EntryId::ZERO, field)), [true, true]);
    assert_eq!(["payload", "__data__"].map(|field| read(EntryId::new(1, 0), field)), [false, true]);
}

#[test]
fn the_length_of_a_header_may_count_its_characters_as_fast_stream_writes_it() {
    let mut bytes = envelope(&FastStream.encode(&1).unwrap().header("user", "Zoë €"));
    let length_at = bytes.len() - "Zoë €1".len() - 1;
    bytes[length_at] = 5;
    assert_eq!(Codec::<u8>::headers(&FastStream, &holding("__data__", bytes))[1], ("user".into(), "Zoë €".into()));
}

#[test]
fn an_envelope_that_is_cut_anywhere_is_refused() {
    let (binary, as_json) =
        (envelope(&FastStream.encode(&[1]).unwrap()), envelope(&FastStream.encode_as_json(&[1]).unwrap()));
    let body_start = binary.len() - 3;
    (1..body_start).for_each(|size| assert_has(open(&binary[..size]).unwrap_err(), &["truncated"]));
    (1..as_json.len()).for_each(|size| assert_has(open(&as_json[..size]).unwrap_err(), &["truncated"]));
    assert_has(open(&binary[..binary.len() - 1]).unwrap_err(), &["has the body \"[1\"", "EOF"]);
}

#[test]
fn an_envelope_whose_numbers_lie_is_refused_with_the_cause() {
    let with = |at: usize, byte| {
        let mut bytes = envelope(&FastStream.encode(&1).unwrap());
        bytes[at] = byte;
        open(bytes).unwrap_err()
    };
    assert_has(with(1, b'X'), &["no FastStream envelope"]);
    assert_has(with(9, 2), &["version 2"]);
    assert_has(with(10, 0xff), &["wrong offsets"]);
    assert_has(with(14, 0xff), &["wrong offsets"]);
    for (at, byte) in [(18, 0xff), (19, 0), (20, 0xff), (21, 1)] {
        assert_has(with(at, byte), &["do not have the lengths"]);
    }
    assert_has(open(r#"{"order_id": 7}"#).unwrap_err(), &["no FastStream envelope"]);
    let with_headers_of = |size: usize| {
        open(json!({ "data": "1", "headers": { "a": "x".repeat(size - r#"{"a":""}"#.len()) } }).to_string())
    };
    assert!(with_headers_of(1 << 20).is_ok());
    assert_has(with_headers_of((1 << 20) + 1).unwrap_err(), &["1 MiB"]);
    assert_has(open(json!({ "data": "[".repeat(100_000) }).to_string()).unwrap_err(), &["limit of 127 levels"]);
}

#[cfg(feature = "msgpack")]
#[test]
fn message_pack_reads_what_it_writes_and_names_what_is_wrong() {
    #[derive(Debug, Deserialize)]
    enum Chain {
        L(#[expect(dead_code, reason = "only its depth matters")] Box<Chain>),
    }
    let codec = crate::MessagePack::field("p");
    let value = (Order { order_id: 7, sku: "thé".into() }, uuid::Uuid::from_u128(7));
    let entry = codec.encode(&value).unwrap().to_entry(EntryId::ZERO);
    assert_eq!(codec.decode(&entry).ok(), Some(value.clone()));
    assert_eq!(codec.decode(&entry).ok(), Some(json!(value)), "other languages get names and text");

    let read = |bytes: &[u8]| Codec::<Value>::decode(&codec, &holding("p", bytes));
    let nested = |levels| [vec![0x91; levels], vec![1]].concat();
    assert!(read(&nested(127)).is_ok());
    assert_has(read(&nested(128)).unwrap_err(), &["limit of 127 levels"]);
    let chain = holding("p", b"\x81\xa1L".repeat(100_000));
    assert_has(Codec::<Chain>::decode(&codec, &chain).unwrap_err(), &["limit of 127 levels"]);
    for lie in [&b"\xdd\xff\xff\xff\xff"[..], b"\xdb\xff\xff\xff\xffa", b"\xc6\xff\xff\xff\xff", b"\x92\x01", b""] {
        assert_has(read(lie).unwrap_err(), &["truncated"]);
    }
    assert_has(read(b"{}").unwrap_err(), &["1 bytes follow"]);
    assert_has(Codec::<Order>::decode(&codec, &holding("p", b"\x80")).unwrap_err(), &["another type", "order_id"]);
}

#[cfg(feature = "protobuf")]
#[test]
fn protobuf_reads_what_it_writes_and_names_what_is_wrong() {
    let codec = crate::Protobuf::field("p");
    let entry = codec.encode(&"thé".to_owned()).unwrap().to_entry(EntryId::ZERO);
    assert_eq!(codec.decode(&entry).ok(), Some("thé".to_owned()));
    assert_has(Codec::<String>::decode(&codec, &holding("p", b"\x0a\x05a")).unwrap_err(), &["`p`", "truncated"]);
    assert_eq!(json!(Codec::<String>::__layout(&codec)), json!({ "codec": "Protobuf", "field": "p" }));
}
