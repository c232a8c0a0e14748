use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU8;

use super::*;
use crate::Json;

fn cases(kind: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(include_str!("entries.json")).unwrap()[kind].as_array().unwrap().clone()
}

#[test]
fn values_as_other_clients_write_them_decode_or_name_their_field() {
    for case in cases("values") {
        let fields = if case["value"].is_null() { json!([["other", ""]]) } else { json!([["field", case["value"]]]) };
        let decoder = match case["type"].as_str().unwrap() {
            "u8" => both::<u8>,
            "u32" => both::<u32>,
            "u64" => both::<u64>,
            "f64" => both::<f64>,
            "bool" => both::<bool>,
            "String" => both::<String>,
            "Option<u32>" => both::<Option<u32>>,
            "Option<String>" => both::<Option<String>>,
            "Vec<u32>" => both::<Vec<u32>>,
            "struct Address { city: String }" => both::<Address>,
            "enum Status { Paid, Open }" => both::<Status>,
            "chrono::DateTime<Utc>" => both::<chrono::DateTime<chrono::Utc>>,
            "uuid::Uuid" => both::<uuid::Uuid>,
            other => panic!("no decoder for {other}"),
        };
        for decoded in decoder(&entry(&fields)) {
            match decoded {
                Ok(value) => assert_eq!(Some(&value["field"]), case.get("expect"), "{case}"),
                Err(error) => assert!(case["error"] == true && error.field() == Some("field"), "{case}: {error}"),
            }
        }
    }
}

#[test]
fn whole_entries_decode_or_say_what_is_wrong() {
    for case in cases("entries") {
        let (entry, written) = (entry(&case["fields"]), case["type"].as_str().unwrap());
        let decoded = match case["codec"].as_str().and_then(|codec| codec.split('"').nth(1)) {
            Some(field) => Json::field(field).decode(&entry).map(|order: Order| json!(order)),
            None if written.contains("order_id") => decode::<Order>(&entry),
            None if written.contains("blob") => decode::<Blob>(&entry),
            None if written.contains("tag") => decode::<Change>(&entry),
            None if written.contains("flatten") => decode::<Sale>(&entry),
            None => decode::<HashMap<String, String>>(&entry),
        };
        match case["error"].as_str() {
            None => assert_eq!(decoded.unwrap(), case["expect"]),
            Some(wanted) if wanted.contains("repeated") => {
                assert_has(decoded.unwrap_err(), &["`order_id`", "repeated"])
            }
            Some(wanted) if wanted.contains("missing") => {
                assert_has(decoded.unwrap_err(), &["`order_id` is missing", "`payload`", "Json::field"]);
            }
            Some(wanted) if wanted.contains("UTF-8") => assert_has(decoded.unwrap_err(), &["`sku`", "UTF-8"]),
            Some(_) => assert_has(decoded.unwrap_err(), &["`message`", "Order"]),
        }
    }
}

#[test]
fn an_option_of_a_type_with_its_own_parser_is_none_only_for_a_word_for_nothing() {
    for (value, is_none) in [("", true), ("nil", true), ("None", true), ("not-a-uuid", false)] {
        for decoded in both::<Option<uuid::Uuid>>(&entry(&json!([["other", ""], ["field", value]]))) {
            assert_eq!(decoded.ok(), is_none.then(|| json!({ "field": null })), "{value}");
        }
    }
}

#[test]
fn a_flattened_option_is_never_silently_none() {
    let line = |qty| decode::<Flat<Option<Line>>>(&entry(&json!([["sku", "5"], ["qty", qty], ["gift", "0"]])));
    assert_eq!(line("5").unwrap(), json!({ "sku": "5", "qty": 5, "gift": false }));
    assert_eq!(line("five").unwrap_err().field(), Some("qty"));
}

#[test]
fn a_flattened_option_is_none_if_its_fields_are_absent_and_an_error_if_one_is_repeated() {
    assert_eq!(decode::<Flat<Option<Line>>>(&words("other=1")).unwrap(), json!({}));
    let repeated = decode::<Flat<Option<Address>>>(&words("city=a city=b"));
    assert_eq!(repeated.unwrap_err().to_string(), "field `city` is repeated");
}

#[test]
fn a_value_reads_the_same_with_and_without_a_type_hint() {
    for (decoder, value, expected) in [
        (both::<i8> as fn(&Entry) -> _, "-7.00", Some(json!(-7))),
        (both::<NonZeroU8>, "07", Some(json!(7))),
        (both::<NonZeroU8>, "0", None),
        (both::<f32>, ".5", Some(json!(0.5))),
        (both::<f64>, "inf", Some(Value::Null)),
        (both::<f64>, "1e999", None),
        (both::<Option<bool>>, "TRUE", Some(json!(true))),
        (both::<Option<Vec<u8>>>, "null", Some(Value::Null)),
        (both::<String>, "{\"a\":1}", Some(json!("{\"a\":1}"))),
        (both::<Vec<u8>>, "[1]2", None),
    ] {
        for decoded in decoder(&entry(&json!([["other", "x"], ["field", value]]))) {
            let expected = expected.clone().ok_or(Some("field".to_owned()));
            assert_eq!(decoded.map(|it| it["field"].clone()).map_err(|error| error.field), expected, "{value}");
        }
    }
}

payloads! {
    #[serde(untagged)]
    enum Amount { Whole(u32), Word(String) }
    #[serde(untagged)]
    enum Either { Line(Line), Address(Address) }
    enum Payment { Cash, Card { last: u16 }, #[serde(rename = "{")] Brace }
    struct Mixed { any: Value, amount: Amount }
    struct Unit;
    #[serde(deny_unknown_fields)]
    struct Strict { city: String }

    struct Wrapped(Address);
}

#[test]
fn a_type_that_takes_anything_gets_nested_json_as_json_and_the_rest_as_text() {
    for (value, expected) in [("[1]", json!([1])), ("[1", json!("[1")), ("1", json!("1"))] {
        let mixed = decode::<Mixed>(&words(&format!("any={value} amount=x")));
        assert_eq!(mixed.unwrap(), json!({ "any": expected, "amount": "x" }));
    }
    let object = decode::<One<Amount>>(&words("field={}"));
    assert_eq!(object.unwrap_err().field(), Some("field"));
    let nested = decode::<One<Either>>(&words("field={\"city\":\"a\"}"));
    assert_eq!(nested.unwrap(), json!({ "field": { "city": "a" } }));
}

#[test]
fn an_untagged_enum_tries_its_variants_and_names_the_way_out_if_none_fits() {
    assert_eq!(decode::<Either>(&words("sku=a qty=2 gift=1")).unwrap(), json!({ "sku": "a", "qty": 2, "gift": true }));
    assert_eq!(decode::<Either>(&words("city=a")).unwrap(), json!({ "city": "a" }));
    assert_eq!(decode::<Flat<One<Amount>>>(&words("field=many")).unwrap(), json!({ "field": "many" }));
    assert_eq!(decode::<Either>(&words("qty=many city=a")).unwrap_err().field(), Some("qty"));
    assert_has(decode::<Either>(&words("other=1")).unwrap_err(), &["untagged", "#[serde(tag"]);
}

#[test]
fn an_enum_is_read_by_name_or_as_json() {
    for (value, expected) in [
        ("Cash\n", json!("Cash")),
        ("\"Cash\"", json!("Cash")),
        ("{", json!("{")),
        ("{\"Card\":{\"last\":7}}", json!({ "Card": { "last": 7 } })),
    ] {
        assert_eq!(decode::<One<Payment>>(&words(&format!("field={value}"))).unwrap()["field"], expected);
    }
}

#[test]
fn a_payload_may_be_wrapped_empty_or_a_map_with_typed_keys() {
    assert_eq!(decode::<Option<Wrapped>>(&words("city=a")).unwrap(), json!({ "city": "a" }));
    assert_eq!([decode::<Unit>, decode::<()>].map(|decode| decode(&words("a=1")).unwrap()), [Value::Null, Value::Null]);
    assert_eq!(decode::<BTreeMap<u8, bool>>(&words("07=1")).unwrap(), json!({ "7": true }));
    assert_eq!(decode::<BTreeMap<u8, bool>>(&words("1=1 x=1 2=1")).unwrap_err().field(), Some("x"));
    assert_eq!(decode::<Strict>(&words("city=a zip=1")).unwrap_err().field(), Some("zip"));
    assert_eq!(Codec::<Entry>::decode(&Fields, &words("a=1")).unwrap().get("a"), Some(&b"1"[..]));
}

#[test]
fn an_error_names_the_field_its_value_and_the_expected_type() {
    let not_utf8 = entry(&json!([["field", { "hex": "ff" }]]));
    for (decoded, message) in [
        (both::<u32>(&words("a=1 field=x")), "field `field` holds \"x\": expected u32"),
        (both::<u32>(&words("field=[1]")), "field `field` holds \"[1]\": expected u32"),
        (both::<u8>(&words("a=1 b=2 field=300")), "field `field` holds \"300\": expected u8"),
        (both::<u32>(&words("a=1 b={\"c\":1}")), "field `field` is missing; the entry has `a`, `b`"),
        (both::<u32>(&words("")), "field `field` is missing; the entry has no fields"),
        (
            both::<String>(&not_utf8),
            "field `field` holds \"\u{fffd}\": it is not UTF-8; take binary data as `serde_bytes::ByteBuf`",
        ),
    ] {
        assert_eq!(decoded.map(|it| it.unwrap_err().to_string()), [message; 2]);
    }
    assert_has(decode::<u32>(&words("a=1")).unwrap_err(), &["cannot be read as u32", "Json::field"]);
    assert_has(decode::<Flat<One<u128>>>(&words("field=1")).unwrap_err(), &["use a 64-bit number"]);
}

#[test]
fn what_may_be_logged_holds_no_value() {
    let errors = [decode::<One<u32>>(&words("field=secret")), decode::<u32>(&words("field=secret"))];
    assert_eq!(
        errors.map(|it| it.unwrap_err().without_values()),
        ["field `field` cannot be decoded", "the entry cannot be decoded"]
    );
}

#[test]
fn json_is_read_from_its_one_field_with_or_without_a_byte_order_mark() {
    let read = |fields| Json::field("p").decode(&words(fields)).map_err(|error| error.to_string());
    assert_eq!(read("a=1 p=\u{feff}7"), Ok(7u8));
    assert_eq!(read("p=7 p=7").unwrap_err(), "field `p` is repeated");
    assert_has(read("p=x").unwrap_err(), &["holds \"x\": expected JSON text"]);
    assert_has(read("p=true").unwrap_err(), &["holds \"true\": invalid type", "expected u8"]);
}

#[test]
fn an_integer_with_an_exponent_is_read_where_it_is_exact() {
    for (value, expected) in [
        ("1E+17", Some(100_000_000_000_000_000_i64)),
        ("9.007199254740993e15", Some(9_007_199_254_740_993)),
        ("-1.50E2", Some(-150)),
        ("1200e-2", Some(12)),
        ("1.25e1", None),
        ("5e-1", None),
        ("1e19", None),
        ("1e999999999999", None),
        ("e5", None),
    ] {
        for decoded in both::<i64>(&words(&format!("field={value}"))) {
            assert_eq!(decoded.ok(), expected.map(|number| json!({ "field": number })), "{value}");
        }
    }
}

#[test]
fn each_languages_word_for_nothing_is_none_except_for_text() {
    for word in ["undefined", "NULL", "<nil>"] {
        let entry = words(&format!("field={word}"));
        assert_eq!(both::<Option<u32>>(&entry).map(|it| it.unwrap()["field"].is_null()), [true; 2]);
        assert_eq!(both::<Option<String>>(&entry).map(|it| it.unwrap()["field"] == word), [true; 2]);
    }
}

#[test]
fn a_uuid_is_read_from_its_16_bytes() {
    let read = |bytes: &[u8]| both::<uuid::Uuid>(&Entry::new(EntryId::new(1, 0), [("field", bytes)])).map(Result::ok);
    // The last two happen to be UTF-8.
    for bytes in [[0x9c; 16], [0; 16], *b"abcdefG\xc3\xa9ijklmno"] {
        assert_eq!(read(&bytes), [(); 2].map(|()| Some(json!({ "field": uuid::Uuid::from_bytes(bytes) }))));
    }
    [&b"sixteen letters\n"[..], "sixteen lettersé".as_bytes(), "éixteen letters".as_bytes()]
        .into_iter()
        .for_each(|text| assert_eq!(read(text), [None, None]));
    assert_has(decode::<One<uuid::Uuid>>(&holding("field", [0x9c; 15])).unwrap_err(), &["not UTF-8"]);
    for decoded in both::<String>(&Entry::new(EntryId::new(1, 0), [("field", [0x9c; 16])])) {
        assert_has(decoded.unwrap_err(), &["`field`", "not UTF-8"]);
    }
}

#[test]
fn json_in_the_wrong_place_says_what_reads_it() {
    for decoded in both::<u32>(&words("field=\"7\"")) {
        assert_has(decoded.unwrap_err(), &["a JSON string", "`String`"]);
    }
    for decoded in both::<Vec<f64>>(&words("field=[1,NaN]")) {
        assert_has(decoded.unwrap_err(), &["JSON has no NaN", "`String`"]);
    }
    let read = |fields| Codec::<One<f64>>::decode(&Json::field("p"), &words(fields)).unwrap_err();
    assert_has(read("p={\"field\":-Infinity}"), &["JSON has no NaN", "`Codec`"]);
    assert_has(read("p=\"{\\\"field\\\":1}\""), &["a JSON string", "`String`"]);

    let wrapped = words("data={\"city\":\"a\",\"field\":1}");
    for decoded in [
        decode::<Address>(&wrapped),
        decode::<One<Option<u8>>>(&wrapped),
        decode::<Strict>(&words("data={\"city\":\"a\"}")),
    ] {
        assert_has(decoded.unwrap_err(), &["codec = Json::field(\"data\")"]);
    }
    for fields in ["data={\"other\":1}", "field= data={\"field\":1}"] {
        assert_eq!(decode::<One<Option<u8>>>(&words(fields)).unwrap(), json!({ "field": null }));
    }
}
