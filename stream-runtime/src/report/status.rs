/// Where a handler is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HandlerState {
    /// It has not yet reached Redis.
    #[default]
    Starting,
    /// It is consuming.
    Running,
    /// Another process has the cursor, and this one takes over when that stops.
    Standby,
    /// The cursor has stopped at a gap, until an operator resets it.
    Halted,
    /// Redis is out of reach or refuses something, and the handler keeps trying.
    Reconnecting,
    /// It has ended.
    Stopped,
    /// A graceful stop has begun, and the handler is finishing its running work.
    Stopping,
}

/// Whether a group may start runs, or why it does not. If several reasons hold, it is the first of them here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GateState {
    /// Nothing holds its runs back.
    #[default]
    Open,
    /// An operator has paused it.
    Paused,
    /// A run has answered with [`throttle`](crate::ResultExt::throttle), and that time has not passed.
    Throttled,
    /// Its `breaker` is open, so only one entry is tried now and then.
    BreakerOpen,
    /// Runs wait because its `limit` has as many running as it allows.
    AtLimit,
    /// Runs wait for its `rate`, or for that of its `limit`.
    AtRate,
}

impl GateState {
    pub(crate) const REASONS: [Self; 5] =
        [Self::Paused, Self::Throttled, Self::BreakerOpen, Self::AtLimit, Self::AtRate];

    pub(crate) fn first_that_holds(holds: impl Fn(Self) -> bool) -> Self {
        Self::REASONS.into_iter().find(|reason| holds(*reason)).unwrap_or_default()
    }

    /// As in JSON and in metrics.
    pub(crate) fn as_str(self) -> &'static str {
        ["open", "paused", "throttled", "breaker_open", "at_limit", "at_rate"][self as usize]
    }
}

impl std::fmt::Display for GateState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["open", "paused", "throttled", "breaker open", "at its limit", "at its rate"][*self as usize])
    }
}

/// One handler at one moment, from [`Handle::status`](crate::Handle::status).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// The name of the function.
    pub handler: &'static str,
    /// Its stream.
    pub stream: String,
    /// Its group.
    pub group: String,
    /// Its state.
    pub state: HandlerState,
    /// Whether this process may start runs of it, or why not.
    pub gate: GateState,
    /// Whether it has its connection to Redis.
    pub connected: bool,
    /// Whether Redis has confirmed a channel handler's subscription.
    pub subscribed: bool,
    /// Whether a cursor has caught up, or a channel handler has resynced and drained its buffer since.
    pub synced: bool,
    /// Its last error from Redis or its database, which may be over.
    pub last_error: Option<String>,
    /// Entries in this process's memory: queued, running, or being settled.
    pub held: usize,
    /// Entries that are running.
    pub running: usize,
}
