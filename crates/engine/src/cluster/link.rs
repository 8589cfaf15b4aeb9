//! A connection between two workers that never fails in timely's hands.
//!
//! Timely panics when a socket breaks, and leaves the other threads waiting. A link hands it whole messages only, so
//! that on a fault it can play the message for a clean shutdown instead, and tell the mesh, which cancels the job.

use std::io::{self, Cursor, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use timely::communication::allocator::zero_copy::stream::Stream;

use super::Mesh;
use super::protocol::SILENCE;

/// Timely's header is six big-endian words, of which the fifth is the length. A length of zero ends the stream.
const HEADER: usize = 48;
const LENGTH: std::ops::Range<usize> = 32..40;

pub(super) struct Link {
    socket: Arc<TcpStream>,
    mesh: Arc<Mesh>,
    peer: usize,
    message: Cursor<Vec<u8>>,
    ended: bool,
}

impl Link {
    pub fn new(socket: Arc<TcpStream>, mesh: Arc<Mesh>, peer: usize) -> io::Result<Link> {
        // A peer may compute in silence for any time, so it is the kernel that watches for a cut link.
        socket.set_read_timeout(None)?;
        let (options, second) = (socket2::SockRef::from(&*socket), std::time::Duration::from_secs(1));
        let probes =
            socket2::TcpKeepalive::new().with_time(second).with_interval(second).with_retries(SILENCE.as_secs() as u32);
        options.set_tcp_keepalive(&probes)?;
        #[cfg(target_os = "linux")]
        options.set_tcp_user_timeout(Some(SILENCE))?;
        Ok(Link { socket, mesh, peer, message: Cursor::default(), ended: false })
    }

    fn next_message(&mut self) -> io::Result<()> {
        let message = self.message.get_mut();
        message.resize(HEADER, 0);
        (&*self.socket).read_exact(message)?;
        let length = message[LENGTH].iter().fold(0, |length, &byte| length << 8 | u64::from(byte));
        self.ended = length == 0;
        let read = (&*self.socket).take(length).read_to_end(message)?;
        if (read as u64) < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

impl Read for Link {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.message.position() == self.message.get_ref().len() as u64 {
            if self.message.get_ref().capacity() > 16 << 20 {
                self.message = Cursor::default();
            }
            self.message.set_position(0);
            if let Err(cause) = self.next_message() {
                self.mesh.lose(self.peer, &cause);
                (self.message, self.ended) = (Cursor::new(vec![0; HEADER]), true);
            }
        }
        self.message.read(into)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (&*self.socket).write_all(bytes) {
            Ok(()) => _ = self.mesh.bytes_sent.fetch_add(bytes.len() as u64, Relaxed),
            Err(cause) => self.mesh.lose(self.peer, &cause),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Link {
    fn try_clone(&self) -> io::Result<Link> {
        Ok(Link { socket: Arc::clone(&self.socket), mesh: Arc::clone(&self.mesh), message: Cursor::default(), ..*self })
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        // Failing means that the connection is gone already.
        self.socket.shutdown(how).or(Ok(()))
    }
}
