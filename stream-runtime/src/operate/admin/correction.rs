//! Changes the fields of a dead letter for its replay. Nothing here does I/O.

use crate::Error;
use crate::entry::members::{below, member, with_member};
use crate::entry::{Entry, is_reserved};

/// What to change in dead letters before they run again, for [`Removal::corrected`](super::Removal::corrected).
///
/// A name is that of a field, or else of a member of the JSON in one, such as `quantity` or `customer.email`. A name that is
/// neither becomes a new field. To add a member to JSON, begin with its field's name, as in `payload.quantity`.
///
/// ```
/// let correction = stream_runtime::admin::Correction::new().set("quantity", "3").unset("coupon");
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Correction(Vec<(String, Option<String>)>);

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

impl Correction {
    /// One that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives this name a value. In JSON, a string stays a string, and anything else is read as JSON if it is that.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.push((name.into(), Some(value.into())));
        self
    }

    /// Removes what has this name.
    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.0.push((name.into(), None));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn apply(&self, entry: &Entry) -> Result<Entry, Error> {
        let mut fields = Vec::from_iter(entry.all_fields().map(|(name, value)| (name.to_vec(), value.to_vec())));
        for (name, value) in &self.0 {
            change(&mut fields, name.trim(), value.as_deref()).map_err(|problem| Error::InvalidRequest {
                problem: format!("the letter {} cannot be corrected: {name:?} {problem}", entry.id()),
            })?;
        }
        Ok(Entry::new(entry.id(), fields))
    }
}

fn change(fields: &mut Fields, name: &str, new: Option<&str>) -> Result<(), &'static str> {
    if name.is_empty() || is_reserved(name.as_bytes()) {
        return Err("is not a name that a payload can have");
    }
    if let Some(at) = fields.iter().position(|(field, _)| field == name.as_bytes()) {
        fields.retain(|(field, _)| field != name.as_bytes());
        fields.splice(at..at, new.map(|value| (name.into(), value.into())));
        return Ok(());
    }
    let in_json = |(at, (field, value)): (usize, &(Vec<u8>, Vec<u8>))| {
        let (field, json) = (str::from_utf8(field).ok()?, str::from_utf8(value).ok()?);
        let path = below(name, field).or(member(json, name).map(|_| name))?;
        Some((at, with_member(json, path, new)?))
    };
    let mut changed = Vec::from_iter(fields.iter().enumerate().filter_map(in_json));
    match (changed.pop(), new) {
        (Some(_), _) if !changed.is_empty() => {
            return Err("is in the JSON of several fields; put one's name and a dot before it");
        }
        (Some((at, json)), _) => fields[at].1 = json.into_bytes(),
        (None, Some(value)) => fields.push((name.into(), value.into())),
        (None, None) => return Err("is not in it; see its fields with `streamctl dead show`"),
    }
    Ok(())
}

crate::support::text::debug_fields!(Correction {});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EntryId;

    #[test]
    fn a_name_is_a_field_or_a_member_and_all_else_stays_as_it_was() {
        fn text((name, value): (&[u8], &[u8])) -> String {
            String::from_utf8([name, b"=", value].concat()).unwrap()
        }
        let entry = Entry::new(EntryId::ZERO, [("a", "1"), ("p", r#"{"z":19.90,"zip":"01","to":{"n":"x"}}"#)]);
        let corrected = |correction: Correction| {
            correction.apply(&entry).map(|entry| Vec::from_iter(entry.fields().map(text)).join(" "))
        };
        let new = Correction::new;
        let all = new().set("a", "2").set("zip", "7").set("to.n", "y").set("p.qty", "3").set("b", "");
        assert_eq!(corrected(all).unwrap(), r#"a=2 p={"z":19.90,"zip":"7","to":{"n":"y"},"qty":3} b="#);
        assert_eq!(corrected(new().unset("a").unset("to")).unwrap(), r#"p={"z":19.90,"zip":"01"}"#);
        assert!(corrected(new().unset("c")).is_err() && corrected(new().set("_event_id", "e")).is_err());
    }
}
