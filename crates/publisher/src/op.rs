//! The contract that every store keeps: what can be asked of it, and what it replies.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Key, MAX_KEY_BYTES, Result};

/// A key holds a value, a set, a hash or a stream, and must be used as only one of these.
#[derive(Clone, Debug)]
pub enum Op {
    /// Replies with [`Reply::bytes`].
    Get(Key),
    /// Without an expiry, the key loses any that it had.
    Set {
        key: Key,
        value: Vec<u8>,
        expiry: Option<Duration>,
    },
    /// Any kind of key.
    Delete(Key),
    /// Any kind of key, if it exists. Adding to a set, hash or stream leaves its expiry as it is.
    Expire(Key, Duration),
    /// If `key` still has the `expected` value, or is absent when that is `None`, applies `then` in the same atomic
    /// step. Replies with [`Reply::applied`]. All keys must come from [`crate::Shelf::key_for`] with one id.
    Guarded {
        key: Key,
        expected: Option<Vec<u8>>,
        then: Vec<Op>,
    },

    AddMember(Key, String),
    RemoveMember(Key, String),
    /// Replies with [`Reply::members`], in no order.
    Members(Key),

    /// Replies with [`Reply::bytes`].
    GetField(Key, String),
    /// Replies with [`Reply::fields`], in no order.
    Fields(Key),
    SetField(Key, String, Vec<u8>),
    DeleteField(Key, String),
    /// Adds to a field that holds a decimal number, or nothing. Replies with the sum, as [`Reply::number`].
    Increment(Key, String, i64),

    /// Replies with [`Reply::id`]. Past `cap` entries, the oldest go.
    Append {
        key: Key,
        value: Vec<u8>,
        cap: Option<usize>,
    },
    /// Replies with [`Reply::entries`]: those after `id`, oldest first.
    After {
        key: Key,
        id: EntryId,
        count: usize,
    },
    /// Replies with [`Reply::entries`]: those at or before `up_to`, newest first.
    Latest {
        key: Key,
        up_to: EntryId,
        count: usize,
    },
    DeleteEntry(Key, EntryId),
    /// Deletes the entries before this one.
    TrimBefore(Key, EntryId),
    /// Replies with a stream's length, as [`Reply::number`].
    Length(Key),
}

impl Op {
    /// Sets a key that does not expire.
    pub fn set(key: Key, value: impl Into<Vec<u8>>) -> Op {
        Op::Set { key, value: value.into(), expiry: None }
    }

    pub fn set_for(key: Key, value: impl Into<Vec<u8>>, expiry: Duration) -> Op {
        Op::Set { key, value: value.into(), expiry: Some(expiry) }
    }

    /// Asks for a stream's newest entry, whose id is the reply's [`Reply::id`].
    pub fn last(key: Key) -> Op {
        Op::Latest { key, up_to: EntryId::MAX, count: 1 }
    }

    pub fn key(&self) -> &Key {
        use Op::*;
        match self {
            Get(key) | Delete(key) | Members(key) | Fields(key) | Length(key) => key,
            Expire(key, _) | AddMember(key, _) | RemoveMember(key, _) | GetField(key, _) | DeleteField(key, _) => key,
            SetField(key, ..) | Increment(key, ..) | DeleteEntry(key, _) | TrimBefore(key, _) => key,
            Set { key, .. } | Guarded { key, .. } | Append { key, .. } | After { key, .. } | Latest { key, .. } => key,
        }
    }

    pub(crate) fn is_read(&self) -> bool {
        use Op::*;
        matches!(self, Get(_) | Members(_) | GetField(..) | Fields(_) | After { .. } | Latest { .. } | Length(_))
    }

    /// Whether it may be sent again when nobody knows if it arrived.
    pub(crate) fn is_repeatable(&self) -> bool {
        !matches!(self, Op::Guarded { .. } | Op::Increment(..) | Op::Append { .. })
    }

    /// Refuses what some store could not do, so that all behave alike.
    pub(crate) fn check(&self) -> Result<()> {
        use Op::*;
        let part = match self {
            AddMember(_, part) | RemoveMember(_, part) | GetField(_, part) | DeleteField(_, part) => part.len(),
            SetField(_, part, _) | Increment(_, part, _) => part.len(),
            Guarded { key, then, .. } => {
                let slot = key.slot();
                if then.iter().any(|op| op.key().slot() != slot || matches!(op, Guarded { .. })) {
                    return Err(Error::Settings("a guarded write holds another, or keys of another owner".into()));
                }
                then.iter().try_for_each(Op::check).map(|()| 0)?
            }
            _ => 0,
        };
        if self.key().as_str().len().max(part) > MAX_KEY_BYTES {
            return Err(Error::Settings(format!("a key, member or field is longer than {MAX_KEY_BYTES} bytes")));
        }
        Ok(())
    }
}

/// An expiry as stores count it: at least a millisecond, and at most a century.
pub(crate) fn millis(expiry: Duration) -> u64 {
    expiry.as_millis().clamp(1, 100 * 365 * 86_400_000) as u64
}

/// An entry's place in its stream. Ids only grow, even if the clock goes back or entries are deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntryId {
    /// When it was appended, in milliseconds since 1970 by the store's clock.
    pub time: u64,
    pub sequence: u64,
}

impl EntryId {
    /// Before every entry.
    pub const MIN: EntryId = EntryId { time: 0, sequence: 0 };
    pub const MAX: EntryId = EntryId { time: u64::MAX, sequence: u64::MAX };

    /// The first id of a millisecond.
    pub fn at(time: u64) -> EntryId {
        EntryId { time, sequence: 0 }
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<EntryId> {
        let (time, sequence) = text.split_once('-')?;
        Some(EntryId { time: time.parse().ok()?, sequence: sequence.parse().ok()? })
    }

    /// The least id after this one, if there is one.
    pub fn next(self) -> EntryId {
        let number = (u128::from(self.time) << 64 | u128::from(self.sequence)).saturating_add(1);
        EntryId { time: (number >> 64) as u64, sequence: number as u64 }
    }
}

impl std::fmt::Display for EntryId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.time, self.sequence)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    pub value: Vec<u8>,
}

/// Each [`Op`] names the method that reads its reply. The others give nothing, zero or false.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reply {
    #[default]
    Nothing,
    Bytes(Vec<u8>),
    Applied(bool),
    Number(i64),
    Members(Vec<String>),
    Fields(Vec<(String, Vec<u8>)>),
    Id(EntryId),
    Entries(Vec<Entry>),
}

impl Reply {
    pub fn bytes(self) -> Option<Vec<u8>> {
        if let Reply::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// The bytes, if they are UTF-8.
    pub fn text(self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    pub fn applied(&self) -> bool {
        *self == Reply::Applied(true)
    }

    pub fn number(&self) -> i64 {
        if let Reply::Number(number) = self { *number } else { 0 }
    }

    pub fn members(self) -> Vec<String> {
        if let Reply::Members(members) = self { members } else { Vec::new() }
    }

    pub fn fields(self) -> Vec<(String, Vec<u8>)> {
        if let Reply::Fields(fields) = self { fields } else { Vec::new() }
    }

    /// Of the entry that was appended, or of the first that was read.
    pub fn id(&self) -> Option<EntryId> {
        match self {
            Reply::Id(id) => Some(*id),
            Reply::Entries(entries) => entries.first().map(|entry| entry.id),
            _ => None,
        }
    }

    pub fn entries(self) -> Vec<Entry> {
        if let Reply::Entries(entries) = self { entries } else { Vec::new() }
    }
}
