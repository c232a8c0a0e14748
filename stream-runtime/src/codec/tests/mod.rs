mod foreign;
mod limits;
mod messages;
mod misplaced;
mod nested;
mod reading;
mod spelling;
mod writing;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Codec, CodecError, Entry, EntryId, Fields};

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
}
use payloads;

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

/// An entry of `name=value` words.
fn words(fields: &str) -> Entry {
    Entry::new(EntryId::new(1, 0), fields.split(' ').filter_map(|field| field.split_once('=')))
}

fn holding(field: &str, value: impl AsRef<[u8]>) -> Entry {
    Entry::new(EntryId::new(1, 0), [(field, value)])
}

#[track_caller]
fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}
