//! How keys lie in LMDB's one ordered table. The first byte says what a row is:
//!
//! | Row | Holds |
//! |---|---|
//! | `k`, scope, 0, the name's hash, name | A [`Head`], and then a value or a [`Collection`] |
//! | `m`, a collection's serial number, a member, field or entry id | Its value |
//! | `x`, a time, a `k` row's key | Nothing: the key is to be looked at then, since it may have expired |
//! | `n` | The last serial number |

use heed::Database;
use heed::types::Bytes;
use recoflow_data::hash_id;

use crate::{EntryId, Key};

#[derive(Clone, Copy)]
pub(super) struct Table(pub Database<'static, Bytes, Bytes>);

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// The transaction cannot go on.
    #[error(transparent)]
    Lmdb(#[from] heed::Error),
    #[error("{0}")]
    Misuse(&'static str),
}

pub(super) const VALUE: u8 = b'v';
pub(super) const SET: u8 = b's';
pub(super) const HASH: u8 = b'h';
pub(super) const STREAM: u8 = b'l';

/// Set in the kind of a key that expires, whose two times follow.
const EXPIRES: u8 = 0x80;

/// Lists are made in hash order, so they fill one page after another.
pub(super) fn key_row(key: &Key) -> Vec<u8> {
    let (scope, name) = key.parts();
    [b"k", scope.as_bytes(), &[0], &hash_id(name).to_be_bytes(), name.as_bytes()].concat()
}

pub(super) fn key_in(row: &[u8]) -> Option<Key> {
    let (scope, rest) = row.split_at(row.iter().position(|&byte| byte == 0)?);
    Some(Key::new(&[str::from_utf8(scope.get(1..)?).ok()?], str::from_utf8(rest.get(9..)?).ok()?))
}

pub(super) fn due_row(time: u64, key_row: &[u8]) -> Vec<u8> {
    [b"x", &time.to_be_bytes()[..], key_row].concat()
}

/// The `index`th number in some bytes.
pub(super) fn number(bytes: &[u8], index: usize) -> u64 {
    bytes.as_chunks().0.get(index).map_or(0, |number| u64::from_be_bytes(*number))
}

pub(super) fn id_bytes(id: EntryId) -> Vec<u8> {
    [id.time, id.sequence].map(u64::to_be_bytes).concat()
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub kind: u8,
    pub expiry: Option<Expiry>,
}

#[derive(Clone, Copy)]
pub(super) struct Expiry {
    pub at: u64,
    /// The time of the key's `x` row. Putting an expiry off leaves that row alone, which halves the pages written.
    pub due: u64,
}

impl Head {
    /// The head of a row, and what follows it.
    pub fn read(row: &[u8]) -> (Head, &[u8]) {
        match row {
            [kind, rest @ ..] if kind & EXPIRES != 0 => {
                let expiry = Some(Expiry { at: number(rest, 0), due: number(rest, 1) });
                (Head { kind: kind & !EXPIRES, expiry }, rest.get(16..).unwrap_or_default())
            }
            [kind, rest @ ..] => (Head { kind: *kind, expiry: None }, rest),
            [] => (Head { kind: VALUE, expiry: None }, row),
        }
    }

    pub fn row(self, body: &[u8]) -> Vec<u8> {
        match self.expiry {
            Some(Expiry { at, due }) => {
                [&[self.kind | EXPIRES][..], &at.to_be_bytes(), &due.to_be_bytes(), body].concat()
            }
            None => [&[self.kind], body].concat(),
        }
    }

    pub fn is_alive(self, now: u64) -> bool {
        self.expiry.is_none_or(|expiry| expiry.at > now)
    }

    pub fn expect(self, kind: u8) -> Result<(), Fault> {
        if self.kind == kind { Ok(()) } else { Err(Fault::Misuse("a key holds the wrong kind of value")) }
    }
}

/// A set, hash or stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Collection {
    pub serial: u64,
    pub length: u64,
    /// The last id that a stream gave out.
    pub last: EntryId,
}

impl Collection {
    /// The bytes of an `m` row's key that come before its part.
    pub const PREFIX: usize = 9;

    pub fn read(body: &[u8]) -> Collection {
        let last = EntryId { time: number(body, 2), sequence: number(body, 3) };
        Collection { serial: number(body, 0), length: number(body, 1), last }
    }

    pub fn body(self) -> Vec<u8> {
        [self.serial, self.length, self.last.time, self.last.sequence].map(u64::to_be_bytes).concat()
    }

    pub fn row(self, part: &[u8]) -> Vec<u8> {
        [b"m", &self.serial.to_be_bytes()[..], part].concat()
    }

    /// Past all its rows.
    pub fn end(self) -> Vec<u8> {
        Collection { serial: self.serial + 1, ..self }.row(&[])
    }
}
