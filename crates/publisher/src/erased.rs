//! Erased users, who must not come back with a generation that was made before they were erased.

use std::collections::HashMap;

use crate::template::key_in;
use crate::{Key, Op, Result, Shelf};

/// Publishes under way that an erasure reaches. Earlier ones have been overtaken that many times.
const UNDER_WAY: u64 = 64;

/// The erasures that a store has noted: the time of each, by the hash of its user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Erasures(HashMap<u64, Vec<u8>>);

impl Erasures {
    /// Each user's hash, and when they were erased. A time that cannot be read keeps all their events out.
    pub fn times(&self) -> impl Iterator<Item = (u64, i64)> {
        self.0.iter().map(|(hash, time)| {
            (*hash, str::from_utf8(time).ok().and_then(|time| time.parse().ok()).unwrap_or(i64::MAX))
        })
    }

    pub(crate) fn since(mut self, earlier: &Erasures) -> Erasures {
        self.0.retain(|hash, time| earlier.0.get(hash) != Some(time));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, user: &str) -> bool {
        !self.is_empty() && self.0.contains_key(&recoflow_data::hash_id(user))
    }
}

impl Shelf {
    /// A hash from [`Self::erased_field`] to the time of the erasure, in decimal milliseconds.
    pub fn erased_key(&self) -> Key {
        self.key("erased")
    }

    pub fn erased_field(user: &str) -> String {
        format!("{:016x}", recoflow_data::hash_id(user))
    }

    pub async fn erasures(&self) -> Result<Erasures> {
        let fields = self.one(Op::Fields(self.erased_key())).await?.fields().into_iter();
        Ok(Erasures(fields.filter_map(|(hash, time)| Some((u64::from_str_radix(&hash, 16).ok()?, time))).collect()))
    }

    /// Deletes what generations and key templates hold about a user. Call it after noting the user under
    /// [`Self::erased_key`], where a publish looks once it has written everything.
    pub async fn remove_user(&self, user: &str) -> Result<()> {
        let ledger = self.ledger().await?;
        let under_way =
            (ledger.floor.max(ledger.taken.saturating_sub(UNDER_WAY))..=ledger.taken).map(|n| format!("g{n}"));
        let generations = Vec::from_iter(ledger.live.into_iter().chain(ledger.spare).chain(under_way));
        let keys = generations.iter().flat_map(|generation| self.user_keys(generation, user));
        self.run(Vec::from_iter(keys.map(Op::Delete))).await?;
        // Last, so that a copy which is under way finds the list gone.
        self.run(Vec::from_iter(ledger.patterns.iter().map(|pattern| Op::Delete(key_in(pattern, user)))))
            .await
            .map(drop)
    }
}
