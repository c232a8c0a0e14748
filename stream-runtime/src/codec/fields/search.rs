//! Finds the reading of each field that the payload's type takes.
//!
//! Most entries decode in one pass. Where serde gives no type, a value is offered as text; when that is refused, the
//! fault leads to the field, and the next pass offers it as the type that was expected.

use std::cell::RefCell;
use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::de::{self, Field, Notes, Pass};
use super::fault::{self, Fault, Place};
use super::reading::Reading;
use super::roots::{self, Roots};
use super::{misplaced, spelling};
use crate::codec::{CodecError, json};
use crate::entry::Entry;
use crate::support::text;

/// Bounds the work that one entry can cause.
const MAX_PASSES: usize = 2000;
const MAX_REMEMBERED: usize = 1024;

/// A payload type, the variant of it, and the first field that needed a type.
type Shape = (&'static str, String, Vec<u8>);
type TypedFields = rustc_hash::FxHashMap<Vec<u8>, Reading>;

thread_local! {
    /// Saves a pass for each typed field of the next entry with that shape.
    static REMEMBERED: RefCell<HashMap<Shape, TypedFields>> = RefCell::default();
}

struct Outcome<T> {
    result: Result<T, Fault>,
    /// Every fault of the pass, including those that serde ignored.
    raised: Vec<Fault>,
}

#[inline]
fn pass<'de, T: DeserializeOwned>(
    entry: &'de Entry,
    readings: &[Reading],
    roots: Option<&Roots<'de>>,
    notes: &Notes<'de>,
) -> Outcome<T> {
    fault::take_raised();
    let result = T::deserialize(Pass::new(entry.fields(), readings, roots, notes));
    Outcome { result, raised: fault::take_raised() }
}

#[inline]
pub(super) fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T, CodecError> {
    let notes = Notes::default();
    match decode_as_spelled(entry, &notes) {
        Ok(payload) if !notes.ignored_a_field.get() && !notes.collected_a_field.get() => Ok(payload),
        Ok(payload) => check_spelling::<T>(entry, &notes).map(|()| payload),
        Err(error) => with_empty_maps(entry, notes.empty_map.get(), error),
    }
}

#[inline]
fn decode_as_spelled<'de, T: DeserializeOwned>(entry: &'de Entry, notes: &Notes<'de>) -> Result<T, CodecError> {
    match pass(entry, &[], None, notes) {
        Outcome { result: Ok(payload), raised }
            if raised.is_empty() && !notes.passed_over_a_path.get() && !notes.ignored_a_document.get() =>
        {
            Ok(payload)
        }
        first => search_readings(entry, notes, first),
    }
}

#[inline(never)]
fn check_spelling<T: DeserializeOwned>(entry: &Entry, notes: &Notes<'_>) -> Result<(), CodecError> {
    let decodes = |entry: &Entry| decode_as_spelled::<T>(entry, &Notes::default()).is_ok();
    match notes.struct_fields.get() {
        Some(struct_fields) => spelling::check_struct(entry, struct_fields),
        None => spelling::check_collected(entry, (std::any::type_name::<T>(), notes.tag.get()), decodes),
    }
}

/// Decodes again with `{}` in place of each `[]` that was refused, beginning with the one that has caused `error`.
#[cold]
fn with_empty_maps<T: DeserializeOwned>(
    entry: &Entry,
    mut refused: Option<(usize, usize)>,
    mut error: CodecError,
) -> Result<T, CodecError> {
    let mut entry = entry.clone();
    for _ in 0..json::MAX_EMPTY_MAPS {
        let Some((position, offset)) = refused else { break };
        let mend = |(at, (name, value))| match at == position {
            true => (name, json::with_empty_map(json::without_bom(value), offset)),
            false => (name, value.to_vec()),
        };
        entry = Entry::new(entry.id(), Vec::from_iter(entry.fields().enumerate().map(mend)));
        let notes = Notes::default();
        match decode_as_spelled(&entry, &notes) {
            Ok(payload) => return check_spelling::<T>(&entry, &notes).map(|()| payload),
            Err(next) => (error, refused) = (next, notes.empty_map.get()),
        }
    }
    Err(error)
}

#[inline(never)]
fn search_readings<'de, T: DeserializeOwned>(
    entry: &'de Entry,
    notes: &Notes<'de>,
    first: Outcome<T>,
) -> Result<T, CodecError> {
    let struct_fields = notes.struct_fields.get();
    if let Some(struct_fields) = struct_fields.filter(|_| first.result.is_ok()) {
        misplaced::check_struct(entry, struct_fields)?;
    }
    // A pass that no field has cut short has seen every name.
    let was_cut_short = first.result.as_ref().is_err_and(|fault| matches!(fault.place, Place::Field(_)));
    let may_have_paths = notes.passed_over_a_path.get() || was_cut_short;
    let paths = may_have_paths.then(|| entry.fields().filter(|(name, _)| roots::may_be_nested(name, struct_fields)));
    let paths = paths.map(|paths| Entry::new(entry.id(), paths)).filter(|paths| paths.size() > 0);
    if first.raised.is_empty() && first.result.is_ok() && paths.is_none() {
        return first.result.map_err(CodecError::new);
    }
    let mut search = Search::new(entry, paths.as_ref(), struct_fields);
    search.notes.tag.set(notes.tag.get());
    let first = if search.roots.is_some() { search.pass_again() } else { first };
    let result = search.run(first);
    notes.ignored_a_field.set(notes.ignored_a_field.get() || search.notes.ignored_a_field.get());
    notes.collected_a_field.set(notes.collected_a_field.get() || search.notes.collected_a_field.get());
    notes.empty_map.set(search.notes.empty_map.get().or(notes.empty_map.get()));
    result
}

struct Search<'de> {
    entry: &'de Entry,
    /// The entry's, and then the copies of those that may be parts of nested values.
    fields: Vec<Field<'de>>,
    roots: Option<Roots<'de>>,
    notes: Notes<'de>,
    readings: Vec<Reading>,
    /// Faults that the type gets over by itself, as an untagged enum does.
    harmless: Vec<Fault>,
    /// The first fault of each field says most about it.
    first_faults: HashMap<usize, Fault>,
    passes: usize,
}

impl<'de> Search<'de> {
    fn new(entry: &'de Entry, paths: Option<&'de Entry>, struct_fields: Option<&'static [&'static str]>) -> Self {
        let mut fields = Vec::from_iter(entry.fields());
        let roots = paths.map(|paths| Roots::new(&fields, &Vec::from_iter(paths.fields()), struct_fields));
        paths.into_iter().for_each(|paths| fields.extend(paths.fields()));
        let (readings, notes) = (vec![Reading::Text; fields.len()], Notes::default());
        Self { entry, fields, roots, notes, readings, harmless: Vec::new(), first_faults: HashMap::new(), passes: 1 }
    }

    fn pass<T: DeserializeOwned>(&mut self, readings: &[Reading]) -> Outcome<T> {
        self.passes += 1;
        pass(self.entry, readings, self.roots.as_ref(), &self.notes)
    }

    fn pass_again<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        self.pass(&self.readings.clone())
    }

    fn run<T: DeserializeOwned>(&mut self, mut outcome: Outcome<T>) -> Result<T, CodecError> {
        let shape = self.shape::<T>(&outcome).filter(|_| self.roots.is_none());
        if let Some(recalled) = shape.as_ref().and_then(|shape| self.recall(shape)) {
            match self.pass(&recalled) {
                Outcome { result: Ok(payload), raised } if raised.is_empty() => return Ok(payload),
                _ => {}
            }
        }
        while self.passes < MAX_PASSES {
            let Some(fault) = self.first_fault(&outcome).cloned() else {
                if self.roots.as_mut().is_some_and(Roots::end_probing) {
                    outcome = self.pass_again();
                    continue;
                }
                if let Some(shape) = shape.filter(|_| self.harmless.is_empty()) {
                    self.remember(shape);
                }
                let contradiction = self.roots.as_ref().and_then(|roots| roots.contradiction(&self.readings));
                return contradiction.map_or(outcome.result.map_err(|fault| self.explain::<T>(&fault, None)), Err);
            };
            if self.roots.as_mut().is_some_and(|roots| roots.learn(&fault)) {
                outcome = self.pass_again();
                continue;
            }
            let position = self.position(&fault).or_else(|| self.probe::<T>(&fault));
            if position.is_some_and(|position| self.try_next_reading(position, &fault)) {
                outcome = self.pass_again();
            } else if self.is_harmless(&outcome, &fault, position) {
                self.harmless.push(fault);
            } else {
                return Err(self.explain::<T>(&fault, position));
            }
        }
        Err(CodecError::new(format!(
            "the fields' types were not found within the limit of {MAX_PASSES} passes; \
             take a map without `#[serde(flatten)]`, or set `codec = Json::field(..)`"
        )))
    }

    fn first_fault<'a, T>(&self, outcome: &'a Outcome<T>) -> Option<&'a Fault> {
        let raised = outcome.raised.iter().find(|fault| !self.harmless.contains(fault));
        match (&outcome.result, raised) {
            // The returned fault is the raised one, with its field filled in.
            (Err(returned), Some(raised)) if returned.problem == raised.problem && raised.place == Place::Unknown => {
                Some(returned)
            }
            (result, raised) => raised.or(result.as_ref().err()),
        }
    }

    fn position(&self, fault: &Fault) -> Option<usize> {
        match fault.place {
            Place::Field(position) => Some(position).filter(|position| *position < self.fields.len()),
            Place::Text(at) => self.fields.iter().position(|field| de::addressable(*field).as_ptr().addr() == at),
            _ => None,
        }
    }

    /// Traces a fault that names no field. With a probe in every field, the type trips over them in the order in which
    /// it reads them. They are restored one by one, and the field that brings the fault back has caused it.
    fn probe<T: DeserializeOwned>(&mut self, fault: &Fault) -> Option<usize> {
        // A list or a map comes from no one field if it is made of paths.
        if !matches!(fault.place, Place::Unknown | Place::Text(_)) || self.root_at_fault::<T>(fault).is_some() {
            return None;
        }
        let mut readings = vec![Reading::Probe; self.fields.len()];
        let mut restored = None;
        while self.passes < MAX_PASSES {
            let outcome = self.pass::<T>(&readings);
            let found = self.first_fault(&outcome)?;
            if found == fault {
                return restored;
            }
            let position = self.position(found).filter(|&position| readings[position] == Reading::Probe)?;
            readings[position] = self.readings[position];
            restored = Some(position);
        }
        None
    }

    /// A field of the nested value that was refused for its shape, if one was.
    fn root_at_fault<T: DeserializeOwned>(&self, fault: &Fault) -> Option<usize> {
        let roots = self.roots.as_ref().filter(|_| fault.is_about_shape)?;
        let goes_away = |others: &Roots<'de>| {
            !pass::<T>(self.entry, &self.readings, Some(others), &self.notes).raised.contains(fault)
        };
        roots.each_left_out().take(MAX_PASSES).find(|(_, others)| goes_away(others)).map(|(position, _)| position)
    }

    fn try_next_reading(&mut self, position: usize, fault: &Fault) -> bool {
        self.first_faults.entry(position).or_insert_with(|| fault.clone());
        let next = self.readings[position].next(self.fields[position].1, fault.expected.as_deref());
        next.inspect(|next| self.readings[position] = *next).is_some()
    }

    /// An untagged enum swallows faults while it tries its variants, and that is its purpose. A flattened `Option`
    /// swallows them too, and would drop the value in silence. Only the second lets garbage in that field pass.
    fn is_harmless<T: DeserializeOwned>(&mut self, outcome: &Outcome<T>, fault: &Fault, at: Option<usize>) -> bool {
        match (&outcome.result, at) {
            (Err(returned), _) => returned.problem != fault.problem,
            (Ok(_), None) => !matches!(fault.place, Place::Repeated(_)),
            (Ok(_), Some(position)) => {
                let mut readings = self.readings.clone();
                readings[position] = Reading::Garbage;
                let garbage = self.pass::<T>(&readings);
                garbage.result.is_err() || garbage.raised == outcome.raised
            }
        }
    }

    fn shape<T>(&self, outcome: &Outcome<T>) -> Option<Shape> {
        let position = self.position(outcome.raised.first()?)?;
        Some((std::any::type_name::<T>(), self.notes.tag.get().to_owned(), self.fields[position].0.to_vec()))
    }

    fn recall(&self, shape: &Shape) -> Option<Vec<Reading>> {
        REMEMBERED.with_borrow(|remembered| {
            let typed = remembered.get(shape)?;
            let reading = |(name, value): &Field<'_>| typed.get(*name).copied().filter(|it| it.fits(value));
            Some(self.fields.iter().map(|field| reading(field).unwrap_or(Reading::Text)).collect())
        })
    }

    fn remember(&self, shape: Shape) {
        let typed = self.fields.iter().zip(&self.readings).filter(|((_, value), reading)| reading.fits(value));
        REMEMBERED.with_borrow_mut(|remembered| {
            if remembered.values().map(|typed| typed.len() + 1).sum::<usize>() > MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.entry(shape).or_default().extend(typed.map(|((name, _), reading)| (name.to_vec(), *reading)));
        });
    }

    fn explain<T: DeserializeOwned>(&self, fault: &Fault, position: Option<usize>) -> CodecError {
        let name = |position: usize| text::cut(String::from_utf8_lossy(self.fields[position].0).into_owned(), 64);
        let mut error = match (position, fault.place, self.root_at_fault::<T>(fault)) {
            (Some(position), ..) => {
                let (value, problem) =
                    (self.fields[position].1, &self.first_faults.get(&position).unwrap_or(fault).problem);
                let (excerpt, advice) = (text::excerpt(value), json::advice(value));
                CodecError::in_field(
                    name(position),
                    format!("holds {excerpt}: {problem}{}{advice}", workaround(problem)),
                )
            }
            (_, Place::Nested { position, .. }, _) => CodecError::in_field(name(position), fault),
            (_, _, Some(position)) => {
                CodecError::in_field(name(position), format!("is part of a nested value of the wrong shape: {fault}"))
            }
            (_, Place::Missing(name), _) => CodecError::missing(name, self.entry),
            (_, Place::Repeated(name), _) => CodecError::in_field(name, "is repeated"),
            _ => CodecError::new(format!("{}{}", fault.problem, workaround(&fault.problem))),
        };
        error.problem += &match fault.place {
            Place::Missing(name) => spelling::advice_if_missing(self.entry, name)
                .unwrap_or_else(|| misplaced::advice_if_missing(self.entry, name)),
            _ => misplaced::advice_if_whole::<T>(self.entry),
        };
        error
    }
}

/// Advice for the types that serde cannot decode from flat fields.
fn workaround(problem: &str) -> &'static str {
    if problem.ends_with("128 is not supported") {
        " inside a tagged enum or a flattened struct; use a 64-bit number or a `String` there"
    } else if problem.contains("untagged enum") {
        "; give the enum a `#[serde(tag = \"..\")]`, or set `codec = Json::field(..)`"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde::de::{Deserialize, Deserializer, Error, Unexpected};

    use super::*;

    thread_local!(static PASSES: Cell<usize> = const { Cell::new(0) });

    /// Refuses one more field in each pass, without the cost of reading any.
    #[derive(Debug)]
    struct Picky;

    impl<'de> Deserialize<'de> for Picky {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            Err(Error::invalid_type(Unexpected::Float(fault::probe(PASSES.replace(PASSES.get() + 1))), &"u8"))
        }
    }

    #[test]
    fn the_search_ends_at_its_limit_of_passes() {
        let error = decode::<Picky>(&Entry::new(Default::default(), [("a", "1"); MAX_PASSES + 5])).unwrap_err();
        assert_eq!((error.problem.contains("limit of 2000 passes"), PASSES.get()), (true, MAX_PASSES));
    }
}
