//! Nested values as Spring writes them: one field for each path.

use std::collections::BTreeMap;

use super::*;

payloads! {
    struct Nested {
        order_id: u64,
        address: Option<Address>,
        #[serde(default)] tags: Vec<String>,
        #[serde(default)] lines: Vec<Line>,
        #[serde(default)] prices: BTreeMap<String, f64>,
        note: Option<String>,
    }
    #[serde(tag = "type")]
    enum Tagged { Placed(Nested) }
    struct WithRest { line: Line, #[serde(flatten)] rest: BTreeMap<String, String> }
    struct Renamed { #[serde(rename = "address.city")] city: String, address: Option<BTreeMap<String, String>> }
    #[serde(deny_unknown_fields)]
    struct Strict { address: Address }
    enum Payment { Cash, Card { last: u16 } }
}

/// As a plain struct, under `flatten`, and in a tagged enum.
fn each_way(fields: &str) -> [Decoded; 3] {
    let entry = words(&format!("_class=x.Order type=Placed order_id=1 {fields}"));
    [decode::<Nested>(&entry), decode::<Flat<Nested>>(&entry), decode::<Tagged>(&entry)]
}

#[test]
fn paths_become_structs_lists_and_maps() {
    let line = |n: u32| json!({ "sku": format!("0{n}"), "qty": n, "gift": true });
    for (fields, name, expected) in [
        ("address.city=Oslo", "address", json!({ "city": "Oslo" })),
        ("address._class=x.Flat address.city=007 address.zip=1", "address", json!({ "city": "007" })),
        ("tags.[1]=b tags.[0]=a", "tags", json!(["a", "b"])),
        ("tags[0]=a tags[0]._class=String tags[1]=", "tags", json!(["a", ""])),
        ("prices.[a.b]=1 prices.c=2.5", "prices", json!({ "a.b": 1.0, "c": 2.5 })),
        ("prices.[unclosed=1", "prices", json!({ "[unclosed": 1.0 })),
        (
            "lines.[0].sku=01 lines.[1].sku=02 lines.[0].qty=1 lines.[1].qty=2 lines.[0].gift=1 lines.[1].gift=true",
            "lines",
            json!([line(1), line(2)]),
        ),
        ("note.author=ann other.[5]=x other=y", "note", Value::Null),
    ] {
        each_way(fields).into_iter().for_each(|decoded| assert_eq!(decoded.unwrap()[name], expected, "{fields}"));
    }
    let many: String = (0..12).map(|n| format!("field.[{n}]={n} ")).collect();
    assert_eq!(
        both::<Vec<u8>>(&words(&many)).map(Result::unwrap),
        [(); 2].map(|()| json!({ "field": Vec::from_iter(0..12) }))
    );
    assert_eq!(
        both::<Value>(&words("field.a.[0]=1")).map(Result::unwrap),
        [(); 2].map(|()| json!({ "field": { "a": ["1"] } }))
    );
    assert_eq!(decode::<Strict>(&words("address.city=a")).unwrap(), json!({ "address": { "city": "a" } }));
    assert_eq!(decode::<One<Payment>>(&words("field.Card.last=7")).unwrap()["field"], json!({ "Card": { "last": 7 } }));
    assert_eq!(decode::<One<Option<Payment>>>(&words("field.reason=x")).unwrap()["field"], Value::Null);
    assert_eq!(decode::<One<(u8, bool)>>(&words("field.0=7 field.1=1")).unwrap()["field"], json!([7, true]));
}

#[test]
fn an_exact_name_wins_and_a_map_of_strings_keeps_its_names() {
    for decoded in each_way("note=a note.author=b address={\"city\":\"Oslo\"} address.city=Oslo") {
        let decoded = decoded.unwrap();
        assert_eq!([&decoded["note"], &decoded["address"]["city"]], ["a", "Oslo"]);
    }
    let renamed = decode::<Renamed>(&words("address.city=a address.zip=1"));
    assert_eq!(renamed.unwrap(), json!({ "address.city": "a", "address": { "zip": "1" } }));
    let (entry, expected) = (words("a.b=1 c.[0]=2"), json!({ "a.b": "1", "c.[0]": "2" }));
    for decode in [decode::<BTreeMap<String, String>>, decode::<Flat<BTreeMap<String, String>>>, decode::<Flat<Value>>]
    {
        assert_eq!(decode(&entry).unwrap(), expected);
    }
    let with_rest = decode::<WithRest>(&words("line.sku=a line.qty=2 line.gift=0 a.b=1")).unwrap();
    assert_eq!([&with_rest["line"]["qty"], &with_rest["a.b"]], [&json!(2), &json!("1")]);
}

#[test]
fn what_is_ambiguous_or_wrong_is_an_error_that_names_its_field() {
    for (fields, field) in [
        ("tags.[0]=a tags.[2]=c", "tags"),
        ("tags.[0]=a tags[0]=b", "tags"),
        ("tags.[0]=a tags.size=1", "tags"),
        ("tags.[99999999999]=a", "tags"),
        ("address.city=a address.city=b", "address.city"),
        ("address.city=a address.city.name=b", "address.city"),
        ("address.city.name=b", "address.city"),
        ("address=null address.city=a", "address"),
        ("lines.[0].sku=a lines.[0].qty=many lines.[0].gift=1", "lines.[0].qty"),
        ("address.zip=1", "city"),
    ] {
        for decoded in each_way(fields) {
            assert_has(decoded.expect_err(fields), &[&format!("`{field}")]);
        }
    }
    let twice = decode::<Nested>(&words("order_id=1 address={\"city\":\"Oslo\"} address.city=Bergen"));
    assert_has(twice.unwrap_err(), &["`address`", "`address.city`"]);
}

#[test]
fn a_nested_value_that_its_type_refuses_is_named_by_its_whole_path() {
    assert_eq!(decode::<One<One<Status>>>(&words("field.field=Lost")).unwrap_err().field(), Some("field.field"));
    let too_long = decode::<One<(u8, u8)>>(&words("field.0=1 field.1=2 field.2=3"));
    assert_has(too_long.unwrap_err(), &["`field.0`", "too long"]);
}

#[test]
fn only_the_paths_that_a_field_takes_become_a_nested_value() {
    payloads!(
        struct Open {
            any: Value,
            #[serde(flatten)]
            rest: BTreeMap<String, Value>,
        }
    );
    let open = decode::<Open>(&words("other.a=1 any.b=2")).unwrap();
    assert_eq!([&open["any"], &open["other"], &open["other.a"]], [&json!({ "b": "2" }), &Value::Null, &json!("1")]);
}

#[test]
fn an_object_of_which_only_the_class_is_given_is_no_empty_list() {
    assert_eq!(decode::<One<Value>>(&words("field._class=x.Empty")).unwrap()["field"], json!({ "_class": "x.Empty" }));
}

#[test]
fn json_at_the_end_of_a_path_is_text_for_a_string_and_json_for_an_untagged_enum() {
    payloads!(
        #[serde(untagged)]
        enum Place {
            // It would take the JSON if that were offered as text.
            Name(String),
            Address(Address),
        }
    );
    let json = r#"{"city":"a"}"#;
    let text = decode::<One<Flat<One<String>>>>(&words(&format!("field.field={json}")));
    assert_eq!(text.unwrap()["field"]["field"], json);
    let places = decode::<One<BTreeMap<String, One<Place>>>>(&words(&format!("field.home.field={json}")));
    assert_eq!(places.unwrap()["field"]["home"]["field"], json!({ "city": "a" }));
}

#[test]
fn a_type_that_asks_for_a_value_before_its_key_gets_an_error_and_no_panic() {
    #[derive(Serialize)]
    struct Hasty;

    impl<'de> Deserialize<'de> for Hasty {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_map(Self)
        }
    }

    impl<'de> serde::de::Visitor<'de> for Hasty {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
            map.next_value::<u8>().map(|_| Self)
        }
    }

    assert_has(decode::<One<Hasty>>(&words("field.a=1")).unwrap_err(), &["a value before its key"]);
}

#[test]
fn a_value_that_is_given_both_whole_and_by_paths_must_say_the_same() {
    for (path, is_same) in [
        ("field.[0].sku=a", true),
        ("field.[0].qty=2.0", true),
        ("field.[0].gift=1", true),
        ("field.[0].colour=red", true),
        ("field.[0].sku=b", false),
        ("field.[0].qty=3", false),
        ("field.[0].gift=0", false),
    ] {
        let entry = words(&format!(r#"field=[{{"sku":"a","qty":2,"gift":true}}] {path}"#));
        assert_eq!(decode::<One<Vec<Line>>>(&entry).is_ok(), is_same, "{path}");
    }
}

#[test]
fn paths_nest_as_deeply_as_json_may_and_no_deeper() {
    let nested = |depth| decode::<One<Value>>(&words(&format!("field{}=1", ".a".repeat(depth))));
    assert!(nested(127).is_ok());
    [128, 100_000].into_iter().for_each(|depth| assert_has(nested(depth).unwrap_err(), &["127 levels"]));
}
