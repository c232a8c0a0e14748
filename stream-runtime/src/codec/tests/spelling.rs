//! Names that are spelled another way, and what PHP writes for `false` and for an empty map.

use std::collections::BTreeMap;

use super::*;
use crate::Json;

type Map = BTreeMap<String, u8>;

payloads! {
    struct Optional { order_id: Option<u64>, note: Option<String> }
    #[serde(tag = "type")]
    enum Tagged { Placed(Optional) }
    #[serde(rename_all = "camelCase")]
    struct Camel { order_id: Option<u64> }
    struct Shipment { address: Option<Address> }
    struct Bag { list: Vec<u8>, first: Map, second: Map }
}

fn in_every_shape(fields: &str) -> [Decoded; 3] {
    let entry = words(&format!("type=Placed {fields}"));
    [decode::<Optional>(&entry), decode::<Flat<Optional>>(&entry), decode::<Tagged>(&entry)]
}

#[test]
fn a_field_that_differs_from_a_missing_one_only_in_case_or_separators_is_an_error_with_the_cure() {
    for name in ["ORDER_ID", "orderId", "OrderID", "order-id"].repeat(2) {
        for decoded in in_every_shape(&format!("{name}=7 note=a")) {
            assert_has(decoded.unwrap_err(), &["`order_id` is missing", &format!("#[serde(alias = {name:?})]")]);
        }
    }
    assert_has(decode::<Flat<Camel>>(&words("order_id=7")).unwrap_err(), &["`orderId` is missing"]);
    assert_has(decode::<Order>(&words("orderId=7 sku=a")).unwrap_err(), &["alias = \"orderId\""]);
    assert_has(decode::<Shipment>(&words("Address.city=Oslo")).unwrap_err(), &["alias = \"Address\""]);
}

#[test]
fn another_spelling_beside_the_right_one_is_ignored_as_any_unknown_field() {
    for decoded in in_every_shape("orderId=8 order_id=7 other=1") {
        assert_eq!(decoded.unwrap()["order_id"], 7);
    }
}

#[test]
fn nothing_is_false_unless_the_field_is_optional() {
    let empty = holding("field", "");
    assert_eq!(both::<bool>(&empty).map(Result::unwrap), [(); 2].map(|()| json!({ "field": false })));
    assert_eq!(both::<Option<bool>>(&empty).map(Result::unwrap), [(); 2].map(|()| json!({ "field": null })));
    assert!(both::<bool>(&holding("field", "null")).iter().all(Result::is_err));
}

#[test]
fn an_empty_list_is_an_empty_map() {
    assert_eq!(both::<Map>(&holding("field", "[]")).map(Result::unwrap), [(); 2].map(|()| json!({ "field": {} })));
    assert!(both::<Map>(&holding("field", "[1]")).iter().all(Result::is_err));
    let nested = holding("field", "{\"list\":[],\"first\":[],\n  \"second\": []}");
    let expected = json!({ "list": [], "first": {}, "second": {} });
    assert_eq!(decode::<One<Bag>>(&nested).unwrap()["field"], expected);
    assert_eq!(json!(Codec::<Bag>::decode(&Json::field("field"), &nested).unwrap()), expected);
}

#[test]
fn a_misspelling_is_found_behind_a_field_that_takes_a_second_pass_and_a_name_that_the_type_has_is_none() {
    payloads! {
        #[serde(untagged)]
        enum Number { Whole(u64) }
        struct Optional { order_id: Option<String> }
        struct Direct { number: Number, order_id: Option<String> }
        struct Flattened { number: Number, #[serde(flatten)] rest: Optional }
        struct Both { order_id: Option<String>, #[serde(rename = "orderId")] other: Option<String> }
        struct Nested { home_address: Address }
    }
    let misspelled = Entry::new(EntryId::ZERO, [("number", "5"), ("orderId", "x")]);
    assert!(
        Codec::<Direct>::decode(&Fields, &misspelled).is_err()
            && Codec::<Flattened>::decode(&Fields, &misspelled).is_err()
    );
    assert!(Codec::<Flat<Both>>::decode(&Fields, &misspelled).is_ok());
    let nested = Entry::new(EntryId::ZERO, [("home_address.city", "x"), ("homeAddress", "y")]);
    assert!(Codec::<Nested>::decode(&Fields, &nested).is_ok());
}
