//! How each type reaches a script.

use std::time::{Duration, UNIX_EPOCH};

use super::Call;
use crate::codec::{Action, Message, When};
use crate::entry::{DeadLetter, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::millis;
use crate::support::text::escape_colons;

/// A parameter of a script that the store `S` sends.
pub(in crate::store) trait Argument<S> {
    fn add_to(&self, call: &mut Call, store: &S);
}

/// It goes among the script's keys.
pub(in crate::store) struct Key<T>(pub(in crate::store) T);
/// What `list()` takes: a count, and then the items.
pub(in crate::store) struct List<'a, T>(pub(in crate::store) &'a [T]);
/// A dead letter's fields as a list.
pub(in crate::store) struct Counted<'a>(pub(in crate::store) &'a DeadLetter);

/// Any bytes, such as those that `cmsgpack.unpack` takes.
pub(in crate::store) struct Packed(pub(in crate::store) Vec<u8>);

/// Says what each type adds to a call. One that needs the store names that store's type after `in`.
macro_rules! arguments {
    () => {};
    ($(<$generic:ident: $bound:path>)? for $type:ty: |$it:pat_param, $call:ident, $store:pat_param| $add:expr; $($rest:tt)*) => {
        arguments!(@[<S $(, $generic: $bound)?>] S, $type, $it, $call, $store, $add, $($rest)*);
    };
    (for $type:ty, in $of:ty: |$it:pat_param, $call:ident, $store:pat_param| $add:expr; $($rest:tt)*) => {
        arguments!(@[] $of, $type, $it, $call, $store, $add, $($rest)*);
    };
    (@[$($generics:tt)*] $of:ty, $type:ty, $it:pat_param, $call:ident, $store:pat_param, $add:expr, $($rest:tt)*) => {
        impl $($generics)* $crate::store::script::Argument<$of> for $type {
            fn add_to(&self, $call: &mut $crate::store::script::Call, $store: &$of) {
                let $it = self;
                $add;
            }
        }
        arguments!($($rest)*);
    };
}
pub(in crate::store) use arguments;

arguments! {
    for str: |it, call, _| call.arg(it);
    for String: |it, call, _| call.arg(it);
    for Packed: |it, call, _| call.arg(&it.0[..]);
    for u64: |it, call, _| call.arg(it);
    for usize: |it, call, _| call.arg(it);
    for f64: |it, call, _| call.arg(it);
    for bool: |it, call, _| call.arg(u8::from(*it));
    for Duration: |it, call, _| call.arg(millis(*it));
    for EntryId: |it, call, _| call.id(*it);
    for FailureRecord: |it, call, _| call.arg(it.stored());
    for DeadLetter: |it, call, _| it.write(|name, value| _ = call.arg(name).arg(value));
    for Counted<'_>: |it, call, store| {
        let mut count = 0_usize;
        it.0.write(|_, _| count += 2);
        (count, it.0).add_to(call, store)
    };
    for Action: |it, call, store| pack_action(it).add_to(call, store);
    <T: redis::ToRedisArgs> for Key<T>: |it, call, _| call.key(&it.0);
    <T: Argument<S>> for [T]: |it, call, store| it.iter().for_each(|item| item.add_to(call, store));
    <T: Argument<S>> for List<'_, T>: |it, call, store| (it.0.len(), it.0).add_to(call, store);
    // An empty argument stands for none.
    <T: Argument<S>> for Option<T>: |it, call, store| if let Some(it) = it { it.add_to(call, store) } else { "".add_to(call, store) };
}

impl<S, T: Argument<S> + ?Sized> Argument<S> for &T {
    fn add_to(&self, call: &mut Call, store: &S) {
        (**self).add_to(call, store);
    }
}

macro_rules! tuples {
    ($(($($type:ident $at:tt),+))*) => {$(
        impl<S, $($type: Argument<S>),+> Argument<S> for ($($type,)+) {
            fn add_to(&self, call: &mut Call, store: &S) {
                $(self.$at.add_to(call, store);)+
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// A message's packed fields, or what `change_schedule()` or `deliver()` takes.
fn pack_action(action: &Action) -> Packed {
    let (key, when, fields) = match action {
        Action::Add(message) => return pack_fields(message),
        Action::Signal { key, name, json, .. } => {
            return pack([b"signal", escape_colons(key).as_bytes(), name.as_bytes(), json], json.len());
        }
        Action::Report { token, index, outcome, .. } => {
            return pack([b"child", token.as_bytes(), index.to_string().as_bytes(), &[*outcome as u8]], 64);
        }
        Action::Cancel { key } => (key, String::new(), Vec::new()),
        Action::Schedule { key, when: When::After(delay), message } => {
            (key, format!("+{}", millis(*delay)), pack_fields(message).0)
        }
        Action::Schedule { key, when: When::At(time), message } => {
            // Rounded up, so that it is never early.
            let time = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000);
            (key, time.to_string(), pack_fields(message).0)
        }
    };
    pack([key.as_bytes(), when.as_bytes(), &fields], key.len() + fields.len())
}

/// The names and values of an `XADD`. One string costs the server far less than many.
pub(in crate::store) fn pack_fields(message: &Message) -> Packed {
    pack(message.stored_fields().flat_map(<[_; 2]>::from), message.stored_size())
}

/// MessagePack strings, one after another.
pub(in crate::store) fn pack<'a>(items: impl IntoIterator<Item = &'a [u8]>, about: usize) -> Packed {
    let mut packed = Vec::with_capacity(about + 32);
    for item in items {
        // Writing to a `Vec` cannot fail, and Redis takes no value of 4 GiB.
        _ = rmp::encode::write_str_len(&mut packed, item.len() as u32);
        packed.extend_from_slice(item);
    }
    Packed(packed)
}
