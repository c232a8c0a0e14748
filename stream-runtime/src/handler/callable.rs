//! A user's function and codec, with their types erased. No panic of theirs gets out.

use std::any::Any;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use super::Notice;
use super::argument::{Attempt, Run, Source};
use super::effects::Effects;
use crate::codec::{Codec, CodecError, Layout};
use crate::middleware::{Layers, Running};
use crate::support::{Stop, guarded, lock};
use crate::{Entry, HandlerError};

/// A run, unless one of its arguments could not be made.
type Started = Result<Running, HandlerError>;

#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "return `()` or `Result<(), E>`",
    note = "`E` may be `HandlerError`, `anyhow::Error`, a `String`, or any error that is `Send + Sync`, such as `Box<dyn Error + Send + Sync>`"
)]
pub trait Returned {
    fn into_result(self) -> Result<(), HandlerError>;
}

#[diagnostic::do_not_recommend]
impl Returned for () {
    fn into_result(self) -> Result<(), HandlerError> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<HandlerError>> Returned for Result<(), E> {
    fn into_result(self) -> Result<(), HandlerError> {
        self.map_err(Into::into)
    }
}

/// What a handler's return value means.
pub fn outcome<R: Returned>(returned: R) -> Result<(), HandlerError> {
    returned.into_result()
}

/// A run, which may move between threads.
pub fn boxed(run: impl Future<Output = Result<(), HandlerError>> + Send + 'static) -> Running {
    Box::pin(run)
}

/// A payload's field, or the result of a key function, as a key.
pub fn key<K: Display>(field: &K) -> String {
    field.to_string()
}

type Decode<T> = Box<dyn Fn(&Entry) -> Result<T, CodecError> + Send + Sync>;
type ReadHeaders = Box<dyn Fn(&Entry) -> Vec<(String, String)> + Send + Sync>;
/// A payload, its idempotency key if the handler names one, and its entry anew if the codec has found headers in it.
type Decoded<T> = (T, Option<String>, Option<Box<Entry>>);

type KeyOf<T> = fn(&T) -> String;

/// The option that names a handler's key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyOption {
    Key,
    OrderBy,
    FairBy,
}

/// A codec, and the fields of its payload that the attribute names.
pub struct Decoder<T> {
    decode: Decode<T>,
    headers: ReadHeaders,
    layout: Layout,
    idempotency_key: Option<fn(&T) -> String>,
    notices: bool,
    key: Option<(KeyOption, KeyOf<T>)>,
}

impl<T: 'static> Decoder<T> {
    /// Decodes with this codec.
    pub fn new<C: Codec<T>>(codec: C) -> Self {
        let (layout, codec) = (codec.__layout(), Arc::new(codec));
        let for_headers = Arc::clone(&codec);
        Self {
            decode: Box::new(move |entry| codec.decode(entry)),
            headers: Box::new(move |entry| for_headers.headers(entry)),
            layout,
            idempotency_key: None,
            notices: false,
            key: None,
        }
    }

    /// For a channel, where an entry with no fields stands for a resync.
    pub fn notices(self) -> Decoder<Notice<T>> {
        let Self { decode, headers, layout, .. } = self;
        Decoder {
            decode: Box::new(
                move |entry| {
                    if entry.size() == 0 { Ok(Notice::Resync) } else { decode(entry).map(Notice::Message) }
                },
            ),
            headers,
            layout,
            idempotency_key: None,
            notices: true,
            key: None,
        }
    }

    /// Takes the idempotency key from the payload.
    pub fn idempotency_key(self, field: fn(&T) -> String) -> Self {
        Self { idempotency_key: Some(field), ..self }
    }

    /// Keeps order among the payloads that have the same value here.
    pub fn order_by(self, field: fn(&T) -> String) -> Self {
        Self { key: Some((KeyOption::OrderBy, field)), ..self }
    }

    /// Lets the values of this key take turns under a backlog.
    pub fn fair_by(self, field: fn(&T) -> String) -> Self {
        Self { key: Some((KeyOption::FairBy, field)), ..self }
    }

    /// Names the key of the limits for each key.
    pub fn key(self, field: fn(&T) -> String) -> Self {
        Self { key: Some((KeyOption::Key, field)), ..self }
    }

    /// Calls the function for each entry.
    pub fn each(self, call: impl Fn(T, &Run<'_>) -> Started + Send + Sync + 'static) -> Bound
    where
        T: Send,
    {
        Bound(Box::new(Typed { decoder: self, takes: Takes::Each(Arc::new(call)) }))
    }

    /// Calls the function for many entries at once.
    pub fn batched(self, call: impl Fn(Vec<T>, &Run<'_>) -> Started + Send + Sync + 'static) -> Bound
    where
        T: Send,
    {
        Bound(Box::new(Typed { decoder: self, takes: Takes::Batches(Arc::new(call)) }))
    }

    /// One field of the payload, if that can be decoded.
    fn field(&self, entry: &Entry, read: fn(&T) -> String) -> Option<String> {
        let mut field = None;
        // A panic in the payload's `Drop` comes after the field is read, and does not spoil it.
        _ = guarded(|| (self.decode)(entry).map(|payload| field = Some(read(&payload))));
        field
    }

    #[inline]
    fn decode_once(&self, attempt: &Attempt<'_>) -> Result<Decoded<T>, CodecError> {
        match attempt.decoded.and_then(|decoded| lock(&decoded.0).take()?.downcast().ok()) {
            Some(decoded) => Ok(*decoded),
            None => self.decode(attempt.entry),
        }
    }

    #[inline]
    fn decode(&self, entry: &Entry) -> Result<Decoded<T>, CodecError> {
        let decoding = || {
            let payload = (self.decode)(entry)?;
            let key = self.idempotency_key.map(|field| field(&payload));
            let headers = (self.headers)(entry);
            Ok((payload, key, (!headers.is_empty()).then(|| Box::new(entry.with_headers(&headers)))))
        };
        guarded(decoding).unwrap_or_else(|message| Err(CodecError::new(format!("the codec panicked: {message}"))))
    }
}

/// A handler function whose arguments are resolved.
pub struct Bound(pub(crate) Box<dyn Callable>);

/// A payload that was decoded for its keys, until its first run takes it.
#[derive(Default)]
pub(crate) struct DecodedAhead(Mutex<Option<Box<dyn Any + Send>>>);

impl Drop for DecodedAhead {
    fn drop(&mut self) {
        if let Ok(payload @ Some(_)) = self.0.get_mut() {
            _ = guarded(|| drop(payload.take()));
        }
    }
}

/// What a function takes, and which keys its attribute names.
pub(crate) struct Signature<'a> {
    pub(crate) takes_batches: bool,
    pub(crate) takes_notices: bool,
    pub(crate) key: Option<KeyOption>,
    #[allow(dead_code, reason = "only the feature `asyncapi` reads it")]
    pub(crate) layout: &'a Layout,
}

pub(crate) trait Callable: Send + Sync {
    fn signature(&self) -> Signature<'_>;

    /// The handler's key, if the payload can be decoded.
    fn lane(&self, entry: &Entry) -> Option<String>;

    /// Decodes an entry for its key and its idempotency key, and keeps the payload for the run.
    fn decode_ahead(&self, entry: &Entry) -> Option<(Option<String>, Option<String>, DecodedAhead)>;

    /// The idempotency key, if it is a field of the payload and that can be decoded.
    fn key(&self, entry: &Entry) -> Option<String>;

    fn start(&self, attempt: Attempt<'_>, around: Around<'_>) -> Result<Running, CodecError>;

    /// Leaves out what cannot be decoded, and lists it with its position.
    fn start_batch(
        &self,
        attempts: &[Attempt<'_>],
        around: Around<'_>,
        refused: &mut Vec<(usize, CodecError)>,
    ) -> Option<Running>;
}

/// What a run has besides its entries.
#[derive(Clone, Copy)]
pub(crate) struct Around<'a> {
    pub(super) stop: &'a Stop,
    pub(super) effects: Option<&'a Effects>,
    pub(super) layers: Option<&'a Layers>,
}

type Function<P> = Arc<dyn Fn(P, &Run<'_>) -> Started + Send + Sync>;

enum Takes<T> {
    Each(Function<T>),
    Batches(Function<Vec<T>>),
}

struct Typed<T> {
    decoder: Decoder<T>,
    takes: Takes<T>,
}

/// Calls the function, through its middleware if it has any. `keys` has the idempotency key of each attempt's payload.
///
/// Making the arguments runs a user's code. Its panic is raised again inside the run, where panics are failures.
#[inline]
fn begin<P: Send + 'static>(
    (function, payload): (&Function<P>, P),
    (attempts, keys): (&[Attempt<'_>], &mut [Option<String>]),
    Around { stop, effects, layers }: Around<'_>,
) -> Running {
    let or_failure = |started: Started| started.unwrap_or_else(|error| Box::pin(std::future::ready(Err(error))));
    let call = || {
        let Some(layers) = layers else {
            let source = Source::Attempts(attempts, keys[0].as_deref());
            return or_failure(function(payload, &Run { source, stop, effects }));
        };
        let (function, stop, effects) = (Arc::clone(function), stop.clone(), effects.cloned());
        let deliveries = attempts.iter().zip(keys).map(|(attempt, key)| attempt.delivery(key.take())).collect();
        layers.start(deliveries, move |call| {
            or_failure(function(payload, &Run { source: Source::Call(&call), stop: &stop, effects: effects.as_ref() }))
        })
    };
    guarded(call).unwrap_or_else(|message| Box::pin(async move { std::panic::resume_unwind(Box::new(message)) }))
}

impl<T: Send + 'static> Callable for Typed<T> {
    fn signature(&self) -> Signature<'_> {
        let (Decoder { notices, key, layout, .. }, takes_batches) =
            (&self.decoder, matches!(self.takes, Takes::Batches(_)));

        Signature { takes_batches, takes_notices: *notices, key: key.map(|(option, _)| option), layout }
    }

    fn lane(&self, entry: &Entry) -> Option<String> {
        self.decoder.field(entry, self.decoder.key?.1)
    }

    fn decode_ahead(&self, entry: &Entry) -> Option<(Option<String>, Option<String>, DecodedAhead)> {
        (self.decoder.key.is_some() || self.decoder.idempotency_key.is_some()).then_some(())?;
        let reading = || {
            let decoded = self.decoder.decode(entry).ok()?;
            let (lane, key) = (self.decoder.key.map(|(_, field)| field(&decoded.0)), decoded.1.clone());
            Some((lane, key, DecodedAhead(Mutex::new(Some(Box::new(decoded))))))
        };
        guarded(reading).ok()?
    }

    fn key(&self, entry: &Entry) -> Option<String> {
        self.decoder.field(entry, self.decoder.idempotency_key?)
    }

    fn start(&self, attempt: Attempt<'_>, around: Around<'_>) -> Result<Running, CodecError> {
        let (payload, key, with_headers) = self.decoder.decode_once(&attempt)?;
        let attempt = Attempt { entry: with_headers.as_deref().unwrap_or(attempt.entry), ..attempt };
        let entries = (&[attempt][..], &mut [key][..]);
        Ok(match &self.takes {
            Takes::Each(function) => begin((function, payload), entries, around),
            Takes::Batches(function) => begin((function, vec![payload]), entries, around),
        })
    }

    fn start_batch(
        &self,
        attempts: &[Attempt<'_>],
        around: Around<'_>,
        refused: &mut Vec<(usize, CodecError)>,
    ) -> Option<Running> {
        let Takes::Batches(function) = &self.takes else { return None };
        let decode = |(position, attempt): (usize, &Attempt<'_>)| {
            self.decoder.decode_once(attempt).map_err(|error| refused.push((position, error))).ok()
        };
        let decoded = attempts.iter().enumerate().map(decode).zip(attempts);
        let ((payloads, mut keys, with_headers), mut attempts): ((Vec<_>, Vec<_>, Vec<_>), Vec<_>) =
            decoded.filter_map(|(payload, attempt)| Some((payload?, *attempt))).collect();
        for (attempt, entry) in attempts.iter_mut().zip(&with_headers) {
            attempt.entry = entry.as_deref().unwrap_or(attempt.entry);
        }
        (!payloads.is_empty()).then(|| begin((function, payloads), (&attempts, &mut keys), around))
    }
}
