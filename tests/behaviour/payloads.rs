use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::prelude::*;

macro_rules! payloads {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

payloads! {
    struct One<T> { field: T }
    struct Flat<T> { #[serde(flatten)] inner: T }
    struct Address { city: String }
    enum Status { Paid, Open }
    struct Order { order_id: u64, sku: String }
    struct Blob { blob: serde_bytes::ByteBuf }
    #[serde(tag = "type")]
    enum Change { Added { sku: String, qty: u32 }, Closed }
    struct Line { sku: String, qty: u32, gift: bool }
    struct Sale { id: u64, #[serde(flatten)] line: Line }
    struct Everything {
        text: String, whole: i64, large: u128, real: f64, letter: char, maybe: Option<u32>, note: Option<String>,
        list: Vec<Option<String>>, address: Option<Address>, status: Status, change: Change,
        map: BTreeMap<String, i8>, blob: serde_bytes::ByteBuf, pair: (u8, bool),
    }
}

type Decoded = Result<Value, CodecError>;

fn entry(fields: &Value) -> Entry {
    let bytes = |item: &Value| match item["hex"].as_str() {
        Some(hex) => (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect(),
        None => item.as_str().unwrap().as_bytes().to_vec(),
    };
    Entry::new(EntryId::new(1, 0), fields.as_array().unwrap().iter().map(|pair| (bytes(&pair[0]), bytes(&pair[1]))))
}

fn decode<T: DeserializeOwned + Serialize>(entry: &Entry) -> Decoded {
    Codec::<T>::decode(&Fields, entry).map(|value| json!(value))
}

/// As a plain field, and under `flatten`, where serde gives no type hints.
fn both<T: DeserializeOwned + Serialize>(entry: &Entry) -> [Decoded; 2] {
    [decode::<One<T>>(entry), decode::<Flat<One<T>>>(entry)]
}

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

fn text(rng: &mut Rng) -> String {
    let tricky = ["", "null", "None", "007", " 7 ", "true", "1e3", "{\"a\":1}", "[", "\"", "订单\r\n", "\0"];
    if rng.bool() {
        tricky[rng.usize(..tricky.len())].to_owned()
    } else {
        (0..rng.usize(..9)).map(|_| rng.char(..)).collect()
    }
}

fn change(rng: &mut Rng) -> Change {
    if rng.bool() { Change::Closed } else { Change::Added { sku: text(rng), qty: rng.u32(..) } }
}

fn sale(rng: &mut Rng) -> Sale {
    Sale { id: rng.u64(..), line: Line { sku: text(rng), qty: rng.u32(..), gift: rng.bool() } }
}

fn everything(rng: &mut Rng) -> Everything {
    Everything {
        text: text(rng),
        whole: rng.i64(..),
        large: rng.u128(..),
        real: Some(f64::from_bits(rng.u64(..))).filter(|real| !real.is_nan()).unwrap_or(f64::INFINITY),
        letter: if rng.bool() { ' ' } else { rng.char(..) },
        maybe: rng.bool().then(|| rng.u32(..)),
        note: rng.bool().then(|| text(rng)),
        list: (0..rng.usize(..3)).map(|_| rng.bool().then(|| text(rng))).collect(),
        address: rng.bool().then(|| Address { city: text(rng) }),
        status: if rng.bool() { Status::Paid } else { Status::Open },
        change: change(rng),
        map: (0..rng.usize(..3)).map(|_| (text(rng), rng.i8(..))).collect(),
        blob: Vec::from_iter((0..rng.usize(..9)).map(|_| rng.u8(..))).into(),
        pair: (rng.u8(..), rng.bool()),
    }
}

#[stream_handler(stream = "orders", group = "workers", concurrency = 1)]
async fn keep(entry: Entry, State(kept): State<Arc<Mutex<Vec<Entry>>>>) {
    kept.lock().unwrap().push(entry);
}

fn survives<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(make: fn(&mut Rng) -> T) {
    let (rig, kept) = (Rig::start(), Arc::<Mutex<Vec<Entry>>>::default());
    let values: Vec<_> = (0..500).map(|seed| make(&mut Rng::with_seed(seed))).collect();
    let ids = block_on(rig.publisher().publish_all("orders", &values)).unwrap();
    Rig::drain_with(rig.bare().state(kept.clone()).register(keep));
    let kept = kept.lock().unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(Entry::id)), ids);
    for (seed, (entry, value)) in kept.iter().zip(values).enumerate() {
        assert_eq!(Codec::<T>::decode(&Fields, entry).map_err(|error| error.to_string()), Ok(value), "seed {seed}");
    }
}

#[test]
fn what_the_publisher_writes_decodes_to_the_same_value() {
    survives(everything);
    survives(change);
    survives(sale);
    survives(|rng| One { field: rng.bool().then(|| text(rng)) });
}
