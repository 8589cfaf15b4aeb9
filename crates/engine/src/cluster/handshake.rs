//! The start of every connection: both sides prove, by challenge, that they hold the secret and run the same version.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use hmac::{Hmac, Mac};
use sha2::Sha256;

const MAGIC: &[u8; 8] = b"recoflow";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/2");
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// The cluster's secret. Without one, only loopback is served.
#[derive(Clone, Default)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub const VARIABLE: &str = "RECOFLOW_CLUSTER_SECRET";

    pub fn from_env() -> Secret {
        Secret(std::env::var_os(Secret::VARIABLE).unwrap_or_default().into_encoded_bytes())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The role keeps one side's proof from being played back as the other's.
    fn proof(&self, role: &[u8], greetings: [&Greeting; 2]) -> io::Result<Hmac<Sha256>> {
        let mac = Hmac::new_from_slice(&self.0).map_err(|_| refusal("the secret cannot be used".into()))?;
        Ok(mac.chain_update(role).chain_update(greetings[0]).chain_update(greetings[1]))
    }
}

/// The magic, the version padded to 24 bytes, and a challenge.
type Greeting = [u8; 64];

fn greeting() -> io::Result<Greeting> {
    let mut greeting = [0; 64];
    greeting[..8].copy_from_slice(MAGIC);
    greeting[8..8 + VERSION.len()].copy_from_slice(VERSION.as_bytes());
    getrandom::fill(&mut greeting[32..]).map_err(|e| io::Error::other(e.to_string()))?;
    Ok(greeting)
}

/// An error that trying again, or trying without that worker, should not hide.
fn refusal(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}

fn check(theirs: &Greeting, ours: &Greeting) -> io::Result<()> {
    if theirs[..8] != *MAGIC {
        return Err(refusal("the other side is not recoflow".into()));
    } else if theirs[8..32] != ours[8..32] {
        let version =
            recoflow_data::spelling::printable(String::from_utf8_lossy(&theirs[8..32]).trim_end_matches('\0'));
        return Err(refusal(format!("the other side runs version {version}, and this one {VERSION}")));
    }
    Ok(())
}

fn wrong_secret() -> io::Error {
    refusal(format!("the two sides do not have the same {}", Secret::VARIABLE))
}

/// Reads by a deadline, which a sender cannot stretch by trickling.
fn read<const N: usize>(mut stream: &TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        stream
            .set_read_timeout(Some(deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?))?;
        match stream.read(&mut bytes[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
    }
    Ok(bytes)
}

pub(super) fn connect(address: &str, secret: &Secret) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()?.take(3) {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIME_LIMIT));
    }
    let (mut stream, ours, deadline) = (outcome?, greeting()?, Instant::now() + TIME_LIMIT);
    stream.set_nodelay(true)?;
    stream.write_all(&ours)?;
    let theirs = read(&stream, deadline)?;
    check(&theirs, &ours)?;
    // The caller proves itself first, so that a stranger gets nothing to guess the secret against.
    stream.write_all(&secret.proof(b"caller", [&ours, &theirs])?.finalize().into_bytes())?;
    let proof: [u8; 32] = read(&stream, deadline)?;
    secret.proof(b"worker", [&ours, &theirs])?.verify_slice(&proof).map_err(|_| wrong_secret())?;
    Ok(stream)
}

pub(super) fn accept(mut stream: &TcpStream, secret: &Secret) -> io::Result<()> {
    let (ours, deadline) = (greeting()?, Instant::now() + TIME_LIMIT);
    stream.set_nodelay(true)?;
    stream.write_all(&ours)?;
    let theirs = read(stream, deadline)?;
    check(&theirs, &ours)?;
    let proof: [u8; 32] = read(stream, deadline)?;
    if secret.proof(b"caller", [&theirs, &ours])?.verify_slice(&proof).is_err() {
        stream.write_all(&[0; 32])?;
        return Err(wrong_secret());
    }
    stream.write_all(&secret.proof(b"worker", [&theirs, &ours])?.finalize().into_bytes())
}
