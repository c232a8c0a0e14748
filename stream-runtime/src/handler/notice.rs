/// The payload of a [`macro@crate::channel_handler`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice<T> {
    /// Messages may have been missed: load what they are about from its source. The subscription is already
    /// confirmed, so every later change follows as a message.
    Resync,
    /// One message. It may be older than what the last `Resync` has loaded.
    Message(T),
}
