//! Notices a field that the payload would take under another spelling, as `OrderId` for `order_id`. An optional field
//! would otherwise be `None` without a word.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::path;
use crate::support::text;
use crate::{CodecError, Entry};

/// The most names that one entry has tried, since each takes several decodings.
const MAX_TRIED: usize = 32;
const MAX_REMEMBERED: usize = 4096;

thread_local! {
    /// For the hash of a type, its variant and a name that it ignores: the spelling that it takes, if any.
    static TRIED: RefCell<FxHashMap<u64, Option<String>>> = RefCell::default();
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'_' | b'-' | b' ')
}

#[inline]
fn is_alike(name: &[u8], other: &str) -> bool {
    fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
        name.iter().filter(|byte| !is_separator(byte)).map(u8::to_ascii_lowercase)
    }
    letters(name).eq(letters(other.as_bytes()))
}

/// The name of each field, or of the nested value that it is a part of.
fn roots(entry: &Entry) -> impl Iterator<Item = &[u8]> {
    entry.fields().map(|(name, _)| path::split_root(name).map_or(name, |(root, _)| root))
}

fn is_missing(entry: &Entry, field: &str) -> bool {
    entry.get(field).is_none() && roots(entry).all(|root| root != field.as_bytes())
}

fn advice(name: &[u8], field: &str) -> String {
    let name = text::excerpt(name);
    format!("; if {name} is meant, put `#[serde(alias = {name})]` on `{field}`, or `rename_all` on its type")
}

fn misspelled(name: &[u8], field: &str) -> CodecError {
    CodecError::in_field(field, format!("is missing, but another is spelled almost like it{}", advice(name, field)))
}

/// For an entry that lacks this required field.
pub(super) fn advice_if_missing(entry: &Entry, field: &str) -> Option<String> {
    roots(entry).find(|name| is_alike(name, field)).map(|name| advice(name, field))
}

/// For a plain struct, which has ignored one of the entry's fields.
pub(super) fn check_struct(entry: &Entry, struct_fields: &[&str]) -> Result<(), CodecError> {
    for name in roots(entry).filter(|name| struct_fields.iter().all(|field| field.as_bytes() != *name)) {
        if let Some(field) = struct_fields.iter().find(|field| is_alike(name, field) && is_missing(entry, field)) {
            return Err(misspelled(name, field));
        }
    }
    Ok(())
}

/// For a tagged enum or a flattened struct, whose fields serde does not list. Such a type refuses a repeated field only if
/// it knows the name. `variant` names the type and its variant.
pub(super) fn check_collected(
    entry: &Entry,
    variant: (&str, &str),
    decodes: impl Fn(&Entry) -> bool,
) -> Result<(), CodecError> {
    let (variant, mut tried) = (FxBuildHasher.hash_one(variant), 0);
    for (name, value) in entry.fields() {
        let knows_any = |names: &[&[u8]]| {
            let repeated = names.iter().flat_map(|name| [(*name, value); 2]);
            !decodes(&Entry::new(entry.id(), entry.fields().chain(repeated)))
        };
        let key = FxBuildHasher.hash_one((variant, name));
        let known = match TRIED.with_borrow(|tried| tried.get(&key).cloned()) {
            Some(known) => known,
            None if tried == MAX_TRIED || path::has_separator(name) => None,
            None => {
                tried += 1;
                let others = spellings(name);
                let all = Vec::from_iter(others.iter().map(String::as_bytes));
                let may_be_misspelled = knows_any(&all) && !knows_any(&[name]);
                let known = others.into_iter().find(|other| may_be_misspelled && knows_any(&[other.as_bytes()]));
                remember(key, known.clone());
                known
            }
        };
        if let Some(field) = known.filter(|field| is_missing(entry, field)) {
            return Err(misspelled(name, &field));
        }
    }
    Ok(())
}

fn remember(key: u64, known: Option<String>) {
    TRIED.with_borrow_mut(|tried| {
        if tried.len() == MAX_REMEMBERED {
            tried.clear();
        }
        tried.insert(key, known);
    });
}

/// The name in each case that serde's `rename_all` offers.
fn spellings(name: &[u8]) -> Vec<String> {
    let (name, mut snake) = (String::from_utf8_lossy(name), String::new());
    for (before, letter) in std::iter::once('_').chain(name.chars()).zip(name.chars()) {
        if letter.is_ascii_uppercase() && (before.is_ascii_lowercase() || before.is_ascii_digit()) {
            snake.push('_');
        }
        snake.push(if matches!(letter, '-' | ' ') { '_' } else { letter.to_ascii_lowercase() });
    }
    let capitalized = |word: &str| {
        String::from_iter(word.chars().take(1).map(|it| it.to_ascii_uppercase()).chain(word.chars().skip(1)))
    };
    let (first, rest) = snake.split_once('_').unwrap_or((&snake, ""));
    let camel = first.to_owned() + &String::from_iter(rest.split('_').map(capitalized));
    let kebab = snake.replace('_', "-");
    vec![
        snake.clone(),
        capitalized(&camel),
        snake.replace('_', ""),
        snake.to_ascii_uppercase(),
        kebab.to_ascii_uppercase(),
        kebab,
        camel,
    ]
}
