//! An event as the journal keeps it, and the bytes of an entry.
//!
//! An entry is a version byte and then runs, each the events of one source that arrived together. Runs are joined by
//! putting their bytes end to end, so appends that wait for the store share an entry at no cost.

use recoflow_data::hash_id;
use recoflow_data::log::{Action, Actions};
use recoflow_publisher::EntryId;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The journal is this many streams. Part of its format.
pub const SHARDS: usize = 16;

pub(crate) const VERSION: u8 = 1;

/// The stream that has all of a user's events.
pub fn shard_of(user: &str) -> usize {
    (hash_id(user) >> (64 - SHARDS.ilog2())) as usize
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event<'a> {
    pub user: &'a str,
    pub item: &'a str,
    /// By name, since the settings may change. [`Resolver`] gives the [`Action`].
    pub action: &'a str,
    pub kind: Kind,
    pub time: i64,
    /// The quantity, or the rating.
    pub amount: f32,
    /// Never zero. Events with the same identity, user, item and action are one event that was delivered again.
    pub identity: u64,
    pub origin: Origin,
    pub source: &'a str,
    /// When the event was taken in.
    pub arrived: i64,
    /// The entry that first held the event, if erasing another user has moved it.
    pub moved_from: Option<EntryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Done,
    Undone,
    Rated,
}

/// What tells whether a log that a batch job reads has the event too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// Its own id, which is its identity.
    Id,
    /// Nothing: its identity is its place in a broker, or random.
    Message,
    /// The mark of the file that it was read from, and its place there.
    File { mark: u64, offset: u64 },
}

#[derive(Serialize, Deserialize)]
struct Run<'a> {
    source: &'a str,
    arrived: i64,
    moved_from: Option<EntryId>,
    #[serde(borrow)]
    rows: Vec<Row<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    user: &'a str,
    item: &'a str,
    action: &'a str,
    kind: Kind,
    /// Mostly a small number, and so a short one.
    delay: i64,
    amount: Option<f32>,
    identity: [u8; 8],
    origin: Origin,
}

/// The runs of these events, for each shard.
pub(crate) fn encode(events: &[Event<'_>]) -> Result<[Vec<u8>; SHARDS]> {
    let mut shards: [Vec<Run<'_>>; SHARDS] = Default::default();
    for &Event { user, item, action, kind, time, amount, identity, origin, source, arrived, moved_from } in events {
        let runs = &mut shards[shard_of(user)];
        let (delay, amount) = (arrived.wrapping_sub(time), Some(amount).filter(|&amount| amount != 1.0));
        let row = Row { user, item, action, kind, delay, amount, identity: identity.to_le_bytes(), origin };
        match runs.last_mut() {
            Some(run) if (run.source, run.arrived, run.moved_from) == (source, arrived, moved_from) => {
                run.rows.push(row)
            }
            _ => runs.push(Run { source, arrived, moved_from, rows: vec![row] }),
        }
    }
    let mut encoded: [Vec<u8>; SHARDS] = Default::default();
    for (bytes, runs) in encoded.iter_mut().zip(&shards) {
        *bytes = runs.iter().try_fold(Vec::new(), |bytes, run| postcard::to_extend(run, bytes))?;
    }
    Ok(encoded)
}

/// One entry of one shard.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: EntryId,
    pub(crate) bytes: Vec<u8>,
}

impl Entry {
    pub fn events(&self) -> Result<Vec<Event<'_>>> {
        let Some((&VERSION, mut rest)) = self.bytes.split_first() else { return Err(Error::Version("the journal")) };
        let mut events = Vec::new();
        while !rest.is_empty() {
            let (Run { source, arrived, moved_from, rows }, after) = postcard::take_from_bytes(rest)?;
            events.extend(rows.into_iter().map(|Row { user, item, action, kind, delay, amount, identity, origin }| {
                let (time, amount) = (arrived.wrapping_sub(delay), amount.unwrap_or(1.0));
                let identity = u64::from_le_bytes(identity);
                Event { user, item, action, kind, time, amount, identity, origin, source, arrived, moved_from }
            }));
            rest = after;
        }
        Ok(events)
    }
}

/// Gives events their [`Action`] under today's settings, looking each name up once.
pub struct Resolver {
    actions: Actions,
    known: foldhash::HashMap<String, Option<Action>>,
}

impl Resolver {
    /// Against a column of free text, which has no end of names.
    const MAX_KNOWN: usize = 4096;

    pub fn new(actions: &Actions) -> Resolver {
        Resolver { actions: actions.clone(), known: Default::default() }
    }

    /// Nothing if the action has no weight.
    pub fn action(&mut self, event: &Event<'_>) -> Option<Action> {
        let action = match (event.kind, event.action) {
            (Kind::Rated, _) => return Some(Action::RATED),
            (_, "") => Action::PLAIN,
            (_, name) => self.known.get(name).copied().unwrap_or_else(|| self.look_up(name))?,
        };
        Some(if event.kind == Kind::Undone { action.undone() } else { action })
    }

    fn look_up(&mut self, name: &str) -> Option<Action> {
        if self.known.len() >= Resolver::MAX_KNOWN {
            self.known.clear();
        }
        *self.known.entry(name.to_owned()).or_insert(self.actions.find(name))
    }
}
