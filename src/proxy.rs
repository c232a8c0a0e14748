//! A TCP proxy that fails on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

struct Connection {
    ends: [TcpStream; 2],
    frozen: AtomicBool,
}

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<Weak<Connection>>>,
    refusing: AtomicBool,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let (port, alive) = (listener.local_addr().unwrap().port(), Arc::downgrade(&shared));
        thread::spawn(move || {
            for (client, shared) in listener.incoming().flatten().map_while(|client| Some((client, alive.upgrade()?))) {
                let mut connections = shared.connections.lock().unwrap();
                if !shared.refusing.load(SeqCst)
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", target))
                {
                    let connection = Arc::new(Connection { ends: [client, server], frozen: AtomicBool::new(false) });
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

    /// Makes the open connections swallow everything, without closing them. New ones work.
    pub fn freeze(&self) {
        self.each(|connection| connection.frozen.store(true, SeqCst));
    }

    pub fn set_down(&self, down: bool) {
        self.shared.refusing.store(down, SeqCst);
        if down {
            self.cut();
        }
    }
}

impl Connection {
    fn forward(&self, from: usize) {
        let (mut from, mut to, mut buffer) = (&self.ends[from], &self.ends[1 - from], vec![0; 1 << 16]);
        _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && (self.frozen.load(SeqCst) || to.write_all(&buffer[..length]).is_ok())
        {}
        if !self.frozen.load(SeqCst) {
            _ = to.shutdown(Shutdown::Write);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_down(true);
    }
}
