//! A TCP proxy that fails, or is slow, on demand.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Gives the error with which a hosted service would refuse this command, if it would.
pub type Rule = fn(&[Vec<u8>]) -> Option<&'static str>;

/// What all connections through one proxy share.
#[derive(Clone, Copy, Default)]
struct Wire {
    round_trip: Duration,
    bytes_a_second: Option<u32>,
    /// In each direction: when the bytes so far have been sent.
    busy_until: [Option<Instant>; 2],
}

struct Connection {
    wire: Arc<Mutex<Wire>>,
    /// The client, and then the server.
    ends: [TcpStream; 2],
    frozen: AtomicBool,
    rule: Mutex<Option<Rule>>,
    /// What to call when any connection of the proxy loses a reply, until one of them has sent a script.
    next_loss: Loss,
    /// The same once this one has sent it.
    loss: Loss,
}

type Loss = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<Weak<Connection>>>,
    refusing: AtomicBool,
    next_loss: Loss,
    wire: Arc<Mutex<Wire>>,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        Self::start(target, None)
    }

    /// Applies a rule to every command. The client must not use TLS.
    pub fn with_rule(target: u16, rule: Rule) -> Self {
        Self::start(target, Some(rule))
    }

    fn start(target: u16, rule: Option<Rule>) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let (port, alive) = (listener.local_addr().unwrap().port(), Arc::downgrade(&shared));
        thread::spawn(move || {
            for (client, shared) in listener.incoming().flatten().map_while(|client| Some((client, alive.upgrade()?))) {
                let mut connections = shared.connections.lock().unwrap();
                if !shared.refusing.load(SeqCst)
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", target))
                {
                    let (frozen, rule) = (AtomicBool::new(false), Mutex::new(rule));
                    let (wire, next_loss, loss) = (shared.wire.clone(), shared.next_loss.clone(), Loss::default());
                    let connection =
                        Arc::new(Connection { wire, ends: [client, server], frozen, rule, next_loss, loss });
                    connections.retain(|earlier| earlier.strong_count() > 0);
                    connections.push(Arc::downgrade(&connection));
                    for (from, connection) in [connection.clone(), connection].into_iter().enumerate() {
                        thread::spawn(move || connection.forward(from));
                    }
                }
            }
        });
        Self { port, shared }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    fn each(&self, action: impl Fn(&Connection)) {
        self.shared.connections.lock().unwrap().iter().filter_map(Weak::upgrade).for_each(|it| action(&it));
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        self.each(|connection| connection.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both)));
    }

    /// Closes the connection of the next script in place of passing its reply on, and calls `on_loss` then.
    pub fn lose_reply_to_next_script(&self, on_loss: impl FnOnce() + Send + 'static) {
        *self.shared.next_loss.lock().unwrap() = Some(Box::new(on_loss));
    }

    /// Makes the open connections swallow everything, without closing them. New ones work.
    pub fn freeze(&self) {
        self.each(|connection| connection.frozen.store(true, SeqCst));
    }

    /// Gives the open connections another rule. New ones get the first.
    pub fn change_rule(&self, rule: Rule) {
        self.each(|connection| *connection.rule.lock().unwrap() = Some(rule));
    }

    /// Delays all bytes, and limits how many pass in each direction over all connections together.
    pub fn set_speed(&self, round_trip: Duration, bytes_a_second: Option<u32>) {
        *self.shared.wire.lock().unwrap() = Wire { round_trip, bytes_a_second, ..Wire::default() };
    }

    pub fn set_down(&self, down: bool) {
        self.shared.refusing.store(down, SeqCst);
        if down {
            self.cut();
        }
    }
}

impl Connection {
    /// A refused command becomes a script that gives the error, so that the server keeps the replies in order.
    fn forward_commands(&self) {
        let ([client, server], mut parser) = (&self.ends, redis::Parser::new());
        let (mut client, mut server) = (BufReader::new(client), server);
        _ = server.set_nodelay(true);
        while let Ok(Ok(words)) = parser.parse_value(&mut client).map(redis::from_redis_value::<Vec<Vec<u8>>>) {
            let mut command = redis::Cmd::new();
            match self.rule.lock().unwrap().and_then(|rule| rule(&words)) {
                Some(error) => _ = command.arg(("EVAL", "return redis.error_reply(ARGV[1])", 0, error)),
                None => words.iter().for_each(|word| _ = command.arg(word)),
            }
            _ = server.write_all(&command.get_packed_command());
        }
        _ = server.shutdown(Shutdown::Write);
    }

    /// Waits until the wire has taken these bytes. Returns when they arrive, unless the wire is quick.
    fn transmit(&self, from: usize, bytes: usize) -> Option<Instant> {
        let (mut wire, now) = (self.wire.lock().unwrap(), Instant::now());
        let sending = wire.bytes_a_second.map_or(Duration::ZERO, |rate| Duration::from_secs(bytes as u64) / rate);
        let (sent, delay) = (wire.busy_until[from].unwrap_or(now).max(now) + sending, wire.round_trip / 2);
        wire.busy_until[from] = Some(sent);
        drop(wire);
        thread::sleep(sent - now);
        (!delay.is_zero()).then(|| sent + delay)
    }

    /// Returns whether these bytes are a reply that is to be lost.
    fn loses(&self, from: usize, bytes: &[u8]) -> bool {
        if from == 1 {
            let Some(on_loss) = self.loss.lock().unwrap().take() else { return false };
            self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
            on_loss();
            return true;
        }
        let is_script = |_: &mut _| bytes.windows(7).any(|word| word == b"EVALSHA");
        if let Some(on_loss) = self.next_loss.lock().unwrap().take_if(is_script) {
            *self.loss.lock().unwrap() = Some(on_loss);
        }
        false
    }

    fn forward(&self, from: usize) {
        if from == 0 && self.rule.lock().unwrap().is_some() {
            return self.forward_commands();
        }
        let (mut source, mut to, mut buffer) = (&self.ends[from], &self.ends[1 - from], vec![0; 1 << 16]);
        _ = to.set_nodelay(true);
        thread::scope(|scope| {
            // Only a connection that has been slow pays for a second thread.
            let mut delayed = None;
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                let (bytes, arrival) = (&buffer[..length], self.transmit(from, length));
                let is_open = if self.frozen.load(SeqCst) || self.loses(from, bytes) {
                    true
                } else if arrival.is_none() && delayed.is_none() {
                    to.write_all(bytes).is_ok()
                } else {
                    let delayed = delayed.get_or_insert_with(|| {
                        let (sender, pieces) = mpsc::channel();
                        scope.spawn(move || deliver_when_due(pieces, to));
                        sender
                    });
                    delayed.send((arrival.unwrap_or_else(Instant::now), bytes.to_vec())).is_ok()
                };
                if !is_open {
                    break;
                }
            }
        });
        if !self.frozen.load(SeqCst) {
            _ = to.shutdown(Shutdown::Write);
        }
    }
}

fn deliver_when_due(pieces: mpsc::Receiver<(Instant, Vec<u8>)>, mut to: &TcpStream) -> std::io::Result<()> {
    pieces.into_iter().try_for_each(|(due, bytes)| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)
    })
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_down(true);
    }
}
