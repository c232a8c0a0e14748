//! Reads a reply as a type. One of another shape is an error, which quotes none of it, since it may hold a payload.

use std::time::Duration;

use bytes::Bytes;
use redis::Value;

use crate::entry::{Entry, EntryId, packed};
use crate::retry::verdict::FailureRecord;

pub(super) trait FromReply: Sized {
    fn read(reply: Reply) -> Option<Self>;
}

#[derive(Clone)]
pub(super) struct Reply(pub(super) Value);

/// The looser methods are for what describes a server, whose shape depends on its version.
impl Reply {
    pub(super) const NIL: Self = Self(Value::Nil);

    pub(super) fn read<T: FromReply>(self) -> Option<T> {
        T::read(self)
    }

    pub(super) fn is_nil(&self) -> bool {
        self.0 == Value::Nil
    }

    pub(super) fn list(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        if let Value::Array(items) = self.0 { Some(items.into_iter().map(Self)) } else { None }
    }

    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        self.list().into_iter().flatten()
    }

    /// The first `N` items.
    pub(super) fn parts<const N: usize>(self) -> [Self; N] {
        let mut items = self.items();
        std::array::from_fn(|_| items.next().unwrap_or(Self::NIL))
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Value::BulkString(bytes) => Some(bytes),
            Value::SimpleString(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes().unwrap_or_default()).into_owned()
    }

    /// An integer, whether sent as a number or as text.
    pub(super) fn number<T: TryFrom<i64> + std::str::FromStr>(&self) -> Option<T> {
        match &self.0 {
            Value::Int(number) => T::try_from(*number).ok(),
            _ => str::from_utf8(self.bytes()?).ok()?.parse().ok(),
        }
    }
}

/// Says how types are read: from a list with an item for each field, from one of some words, or by an expression.
macro_rules! replies {
    () => {};
    ($type:ty { $($field:ident),+ } $($rest:tt)*) => {
        replies!($type: |reply| {
            // Lua leaves out the nils at the end of a list.
            let mut items = reply.list()?;
            let it = Self { $($field: items.next().unwrap_or($crate::store::reply::Reply::NIL).read()?),+ };
            items.next().is_none().then_some(it)
        }; $($rest)*);
    };
    ($type:ty [$($word:literal => $variant:ident),+] $($rest:tt)*) => {
        replies!($type: |reply| match reply.bytes()? { $($word => Some(Self::$variant),)+ _ => None }; $($rest)*);
    };
    ($type:ty: |$reply:ident| $read:expr; $($rest:tt)*) => {
        impl $crate::store::reply::FromReply for $type {
            fn read($reply: $crate::store::reply::Reply) -> Option<Self> {
                $read
            }
        }
        replies!($($rest)*);
    };
}

/// Names and values that are packed as MessagePack strings, with or without a list around them.
pub(super) struct PackedFields(Bytes);

impl PackedFields {
    pub(super) fn with_id(self, id: EntryId) -> Entry {
        Entry::from_packed(id, self.0)
    }
}

replies! {
    Reply: |reply| Some(reply);
    (): |_reply| Some(());
    u64: |reply| reply.number();
    u32: |reply| reply.number();
    i64: |reply| reply.number();
    usize: |reply| reply.number();
    bool: |reply| Some(reply.number::<u64>()? > 0);
    Duration: |reply| reply.number().map(Duration::from_millis);
    String: |reply| reply.bytes().is_some().then(|| reply.text());
    Bytes: |reply| reply.bytes().map(Bytes::copy_from_slice);
    EntryId: |reply| EntryId::from_bytes(reply.bytes()?);
    FailureRecord: |reply| reply.bytes().map(FailureRecord::parse);
    Entry: |reply| {
        let ((id, items), mut fields) = (reply.read::<(EntryId, Reply)>()?, Vec::new());
        items.list()?.try_for_each(|item| item.bytes().map(|item| packed::push(&mut fields, item)))?;
        Some(Entry::from_packed(id, fields.into()))
    };
    PackedFields: |reply| {
        let (mut strings, mut after_list) = (reply.bytes()?, reply.bytes()?);
        let mut fields = Vec::with_capacity(2 * strings.len().min(1024));
        if rmp::decode::read_array_len(&mut after_list).is_ok() {
            strings = after_list;
        }
        while !strings.is_empty() {
            let length = rmp::decode::read_str_len(&mut strings).ok()?;
            packed::push(&mut fields, strings.split_off(..length as usize)?);
        }
        Some(Self(fields.into()))
    };
}

impl<T: FromReply> FromReply for Option<T> {
    fn read(reply: Reply) -> Option<Self> {
        if reply.is_nil() { Some(None) } else { reply.read().map(Some) }
    }
}

impl<T: FromReply> FromReply for Vec<T> {
    fn read(reply: Reply) -> Option<Self> {
        reply.list()?.map(T::read).collect()
    }
}

/// Rows whose items stand in one list, which costs the server far less than a list for each.
pub(crate) struct Flat<Row>(pub(crate) Vec<Row>);

macro_rules! tuples {
    ($($count:literal: ($($type:ident),+))*) => {$(
        impl<$($type: FromReply),+> FromReply for ($($type,)+) {
            fn read(reply: Reply) -> Option<Self> {
                let mut items = reply.list().filter(|items| items.len() <= $count)?;
                Some(($($type::read(items.next().unwrap_or(Reply::NIL))?,)+))
            }
        }

        impl<$($type: FromReply),+> FromReply for Flat<($($type,)+)> {
            fn read(reply: Reply) -> Option<Self> {
                let mut items = reply.list().filter(|items| items.len() % $count == 0)?;
                (0..items.len() / $count).map(|_| Some(($($type::read(items.next()?)?,)+))).collect::<Option<_>>().map(Flat)
            }
        }
    )*};
}

tuples!(2: (A, B) 3: (A, B, C) 4: (A, B, C, D) 5: (A, B, C, D, E));

/// `redis::cmd` as an expression that gives the command by value.
macro_rules! command {
    ($name:expr $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_mut, reason = "a command may have no arguments")]
        let mut command = redis::cmd($name);
        $(command.arg($argument);)*
        command
    }};
}
pub(super) use {command, replies};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_of_another_shape_is_not_read() {
        let list = |items: &[Value]| Reply(Value::Array(items.to_vec()));
        let (one, text) = (Value::Int(1), Value::BulkString(b"x".to_vec()));
        assert_eq!(list(std::slice::from_ref(&one)).read(), Some((1_u64, None::<u64>)));
        for wrong in [Reply::NIL, list(&[]), list(&[one.clone(), text]), list(&[one.clone(), one.clone(), one])] {
            assert_eq!(wrong.read::<(u64, Option<u64>)>(), None);
        }
    }
}
