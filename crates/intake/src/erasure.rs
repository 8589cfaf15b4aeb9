//! Taking an erased user out of the journal and the rejects, and keeping their past from coming back.

use recoflow_data::{hash_id, time};
use recoflow_publisher::{EntryId, Op, Shelf};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::{self, VERSION};
use crate::journal::stream;
use crate::{Event, Journal, Reject, Result, mentions, shard_of};

const PAGE: usize = 512;

/// When each erased user was erased, by the hash of their id.
pub(crate) struct Erased(foldhash::HashMap<u64, i64>);

impl Erased {
    pub async fn load(shelf: &Shelf) -> Result<Erased> {
        Ok(Erased(shelf.erasures().await?.times().collect()))
    }

    pub fn has(&self, user: &str) -> bool {
        !self.0.is_empty() && self.0.contains_key(&hash_id(user))
    }

    /// Whether an event happened, or arrived, before its user was erased.
    pub fn covers(&self, user: &str, time: i64, arrived: i64) -> bool {
        !self.0.is_empty() && self.0.get(&hash_id(user)).is_some_and(|&erased| time.min(arrived) <= erased)
    }

    /// Changes with every erasure. Zero if there has been none.
    pub fn digest(&self) -> u64 {
        self.0.iter().fold(0, |digest, (user, time)| digest ^ xxh3_64_with_seed(&time.to_le_bytes(), *user))
    }
}

impl Journal {
    /// An entry cannot be changed, so what others have in it is appended again before it is deleted.
    pub(crate) async fn erase(&self, user: &str) -> Result<()> {
        let (shelf, shard) = (&self.shelf, shard_of(user));
        shelf.one(Op::SetField(shelf.erased_key(), Shelf::erased_field(user), time::now().to_string().into())).await?;
        let (end, mut after) = (self.ends().await?[shard], EntryId::MIN);
        let id = memchr::memmem::Finder::new(user);
        while after < end {
            let entries = self.read([(shard, after)], PAGE).await?.concat();
            let (mut copies, mut deletions) = (Vec::new(), Vec::new());
            for entry in entries.iter().filter(|entry| id.find(&entry.bytes).is_some()) {
                let (own, others): (Vec<_>, Vec<_>) = entry.events()?.into_iter().partition(|event| event.user == user);
                if own.is_empty() {
                    continue;
                } else if !others.is_empty() {
                    let moved = others.into_iter().map(|e| Event { moved_from: e.moved_from.or(Some(entry.id)), ..e });
                    let value = [&[VERSION][..], &event::encode(&Vec::from_iter(moved))?[shard]].concat();
                    copies.push(Op::Append { key: stream(shelf, shard), value, cap: None });
                }
                deletions.push(Op::DeleteEntry(stream(shelf, shard), entry.id));
            }
            shelf.run(copies).await?;
            shelf.run(deletions).await?;
            after = entries.last().map_or(end, |last| last.id);
        }

        let mut rejects = self.rejects(Reject::MAX_KEPT).await?;
        rejects.retain(|(_, reject)| mentions(&reject.message, user) || mentions(&reject.reason, user));
        let deletions = rejects.into_iter().map(|(id, _)| Op::DeleteEntry(self.rejects_key(), id));
        Ok(shelf.run(Vec::from_iter(deletions)).await.map(drop)?)
    }
}
