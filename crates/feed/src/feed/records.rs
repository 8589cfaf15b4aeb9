//! Reading a user's feed from the store, and writing it back in one step that fails if anyone else has written since.

use recoflow_publisher::{Key, Op, Shelf};
use tokio::sync::{Mutex, MutexGuard};

use super::state::{Head, Ledger, Page, decode, encode};
use crate::settings::duration;
use crate::{Error, Result, Settings};

const TURNS: usize = 4096;

/// Each try that fails is another's that has succeeded, so only a flood of requests for one user gets this far.
pub const MAX_TRIES: usize = 100;

pub fn contended() -> Error {
    Error::Busy("too many requests for this user are in progress".into())
}

/// Lets this process's requests for one user go in turn, which spares them failed writes. Nothing relies on it.
pub struct Turns(Vec<Mutex<()>>);

impl Default for Turns {
    fn default() -> Turns {
        Turns((0..TURNS).map(|_| Mutex::new(())).collect())
    }
}

impl Turns {
    pub async fn wait(&self, user: &str) -> MutexGuard<'_, ()> {
        self.0[recoflow_data::hash_id(user) as usize % TURNS].lock().await
    }
}

pub struct Records<'a> {
    shelf: &'a Shelf,
    user: &'a str,
    key: Key,
    /// The head as it was read.
    stored: Option<Vec<u8>>,
    pub head: Head,
    /// Empty until [`Self::read_ledger`].
    pub ledger: Ledger,
    has_read_ledger: bool,
}

pub fn head_key(shelf: &Shelf, user: &str) -> Key {
    shelf.key_for("feed", user)
}

impl<'a> Records<'a> {
    /// `stored` is the value of the head's `key`.
    pub fn new(shelf: &'a Shelf, user: &'a str, key: Key, stored: Option<Vec<u8>>) -> Result<Records<'a>> {
        let head = decode(stored.as_deref())?;
        Ok(Records { shelf, user, key, stored, head, ledger: Ledger::default(), has_read_ledger: false })
    }

    pub async fn read(shelf: &'a Shelf, user: &'a str) -> Result<Records<'a>> {
        let key = head_key(shelf, user);
        Records::new(shelf, user, key.clone(), shelf.get(key).await?)
    }

    fn ledger_key(&self) -> Key {
        self.shelf.key_for("feed.ledger", self.user)
    }

    fn chunk_key(&self, chunk: i64) -> Key {
        self.shelf.key_for(&format!("feed.{chunk}"), self.user)
    }

    pub async fn read_ledger(&mut self) -> Result<()> {
        if self.head.has_ledger && !self.has_read_ledger {
            self.ledger = decode(self.shelf.get(self.ledger_key()).await?.as_deref())?;
        }
        self.has_read_ledger = true;
        Ok(())
    }

    /// The time of a channel's newest page up to `until`, or 0. The ledger must have been read.
    pub fn latest(&self, channel: u32, until: i64) -> i64 {
        self.head.find(&self.ledger, channel, until).map_or(0, |(time, _)| time)
    }

    /// That page itself.
    pub async fn page(&self, channel: u32, until: i64) -> Result<Option<Page>> {
        let Some((time, chunk)) = self.head.find(&self.ledger, channel, until) else { return Ok(None) };
        let pages: Vec<Page> = match chunk {
            Some(chunk) => decode(self.shelf.get(self.chunk_key(chunk)).await?.as_deref())?,
            None => self.head.pages.clone(),
        };
        Ok(pages.into_iter().find(|page| page.time == time))
    }

    /// Returns whether it was written.
    pub async fn write(mut self, settings: &Settings, now: i64) -> Result<bool> {
        let (history, mut then) = (duration(settings.keep_pages), Vec::new());
        let longest = history.max(duration(settings.repeat_after));
        if self.head.should_seal(settings, now) {
            self.read_ledger().await?;
            let sealed = self.head.seal(&mut self.ledger, settings, now);
            if !sealed.pages.is_empty() {
                then.push(Op::set_for(self.chunk_key(sealed.chunk), encode(&sealed.pages)?, history));
            }
            then.extend(sealed.dropped.into_iter().map(|chunk| Op::Delete(self.chunk_key(chunk))));
            then.push(Op::set_for(self.ledger_key(), encode(&self.ledger)?, longest));
        }
        // The head is written last, so that it also expires last, and erasure always finds the rest through it.
        then.push(Op::set_for(self.key.clone(), encode(&self.head)?, longest));
        self.apply(then).await
    }

    /// Returns whether they were deleted.
    pub async fn delete(mut self) -> Result<bool> {
        self.read_ledger().await?;
        let keys = self.ledger.chunks().map(|chunk| self.chunk_key(chunk)).chain([self.ledger_key(), self.key.clone()]);
        let then = keys.map(Op::Delete).collect();
        self.apply(then).await
    }

    async fn apply(self, then: Vec<Op>) -> Result<bool> {
        Ok(self.shelf.one(Op::Guarded { key: self.key, expected: self.stored, then }).await?.applied())
    }
}
