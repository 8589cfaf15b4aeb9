//! Counting the distinct items that any thread of any worker has come across.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use recoflow_als::Peers;

use crate::{Result, Team};

pub struct Marks(Vec<AtomicBool>);

impl Marks {
    pub fn new(items: usize) -> Marks {
        Marks((0..items).map(|_| false.into()).collect())
    }

    #[inline]
    pub fn mark(&self, items: impl IntoIterator<Item = u32>) {
        // Looking first keeps the cores from fighting over the popular items.
        let marks = items.into_iter().map(|item| &self.0[item as usize]);
        marks.filter(|mark| !mark.load(Relaxed)).for_each(|mark| mark.store(true, Relaxed));
    }

    pub fn count(self, team: &Team) -> Result<usize> {
        let workers = team.total(self.0.into_iter().map(|mark| u8::from(mark.into_inner())).collect())?;
        Ok(workers.iter().filter(|&&workers| workers > 0).count())
    }
}
