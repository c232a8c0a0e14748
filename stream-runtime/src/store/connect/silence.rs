//! Notes when a socket last showed that its peer is there, so that a timeout can measure silence.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::dial::Socket;
use crate::support::lock;

pub(super) struct WatchedSocket {
    socket: Socket,
    last_sign_of_life: Arc<Mutex<Instant>>,
    was_full: bool,
}

impl WatchedSocket {
    pub(super) fn new(socket: Socket, last_sign_of_life: Arc<Mutex<Instant>>) -> Self {
        Self { socket, last_sign_of_life, was_full: false }
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if read.is_ready() {
            *lock(&self.last_sign_of_life) = Instant::now();
        }
        read
    }
}

impl AsyncWrite for WatchedSocket {
    /// The kernel takes bytes for a dead peer too. Only a full buffer that gets room again shows that they arrive.
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        if std::mem::replace(&mut self.was_full, written.is_pending()) && written.is_ready() {
            *lock(&self.last_sign_of_life) = Instant::now();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
