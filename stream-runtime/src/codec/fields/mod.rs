//! A serde format over an entry's flat fields.

mod de;
mod fault;
mod misplaced;
mod path;
mod reading;
mod roots;
mod search;
mod ser;
mod spelling;
mod tree;
mod value;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::fault::shorten;
use super::{Codec, CodecError, Encode, Layout, Message};
use crate::entry::Entry;

/// The default codec: each field of the entry is one field of a struct or map.
///
/// The target type decides how a value is read, so `007` stays `"007"` in a `String` and is 7 in a `u32`. Nested
/// values are JSON text, or one field for each path, as in `address.city` and `tags.[0]`.
///
/// ```
/// use stream_runtime::{Codec, Entry, EntryId, Fields};
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     order_id: u32,
///     tags: Vec<String>,
/// }
///
/// let order: Order = Fields.decode(&Entry::new(EntryId::new(1, 0), [("order_id", "007"), ("tags", r#"["gift"]"#)]))?;
/// assert_eq!((order.order_id, order.tags.len()), (7, 1));
/// # Ok::<(), stream_runtime::CodecError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields;

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Codec<T> for Fields {
    #[inline]
    fn decode(&self, entry: &Entry) -> Result<T, CodecError> {
        search::decode(entry)
    }

    fn __layout(&self) -> Layout {
        Layout { codec: Some("Fields"), ..Layout::default() }
    }
}

#[diagnostic::do_not_recommend]
impl Codec<Entry> for Fields {
    fn decode(&self, entry: &Entry) -> Result<Entry, CodecError> {
        Ok(entry.clone())
    }
}

impl<T: Serialize + ?Sized> Encode<T> for Fields {
    fn encode(&self, value: &T) -> Result<Message, CodecError> {
        ser::encode(value)
    }
}
