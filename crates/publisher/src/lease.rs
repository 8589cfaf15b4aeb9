//! A lock in the store, which frees itself if its holder dies.

use std::time::Duration;

use crate::{Key, Op, Result, Shelf};

/// One contender for a named lock. Clones are the same contender.
#[derive(Clone)]
pub struct Lease {
    shelf: Shelf,
    key: Key,
    token: Vec<u8>,
    term: Duration,
}

impl Lease {
    /// Holds nothing yet. Each acquiring or renewing holds the lock for `term`.
    pub fn new(shelf: &Shelf, name: &str, term: Duration) -> Lease {
        let token = format!("{:032x}", fastrand::u128(..) ^ u128::from(std::process::id())).into_bytes();
        Lease { shelf: shelf.clone(), key: shelf.key_for("lease", name), token, term }
    }

    fn extension(&self) -> Vec<Op> {
        vec![Op::set_for(self.key.clone(), self.token.clone(), self.term)]
    }

    /// Takes the lock if it is free, or renews it if it is this contender's. Returns whether it now is.
    pub async fn acquire(&self) -> Result<bool> {
        let take = Op::Guarded { key: self.key.clone(), expected: None, then: self.extension() };
        Ok(self.shelf.each([take, self.guard(self.extension())]).await?[1].applied())
    }

    /// Returns false if the lock has run out, since another may have held it meanwhile.
    pub async fn renew(&self) -> Result<bool> {
        Ok(self.shelf.one(self.guard(self.extension())).await?.applied())
    }

    pub async fn release(&self) -> Result<()> {
        self.shelf.one(self.guard(vec![Op::Delete(self.key.clone())])).await.map(drop)
    }

    /// Writes that apply only while the lock is held, to keys from [`Shelf::key_for`] whose id is the lock's name.
    pub fn guard(&self, then: Vec<Op>) -> Op {
        Op::Guarded { key: self.key.clone(), expected: Some(self.token.clone()), then }
    }
}
