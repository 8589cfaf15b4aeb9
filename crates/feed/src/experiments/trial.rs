//! One user's part in an experiment. It is stored with their feed, so a page and its exposures are one write.

use serde::{Deserialize, Serialize};

use super::sums::Counts;
use super::token::Token;
use crate::feed::state::push_capped;
use crate::listing::Origin;

const MAX_MARKS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The caller has shown an item of a list that was not recorded.
    Impression,
    Click,
    Purchase,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub experiment: u64,
    pub variant: usize,
    by_source: Vec<(Origin, Counts)>,
    /// Hashes of the latest tokens and outcomes that were counted, so that each counts once.
    marks: Vec<[u8; 4]>,
}

impl Trial {
    pub fn new(experiment: u64, variant: usize) -> Trial {
        Trial { experiment, variant, ..Trial::default() }
    }

    fn counts(&mut self, origin: Origin) -> &mut Counts {
        let at = self.by_source.iter().position(|(known, _)| *known == origin).unwrap_or_else(|| {
            self.by_source.push((origin, Counts::default()));
            self.by_source.len() - 1
        });
        &mut self.by_source[at].1
    }

    pub fn expose(&mut self, origin: Origin) {
        self.counts(origin).exposures += 1;
    }

    /// Counts an outcome, unless it is a repeat or its item was never shown.
    pub fn credit(&mut self, token: Token, outcome: Outcome) -> bool {
        let mark = |outcome: Outcome| ((token.check as u32) << 2 | outcome as u32).to_le_bytes();
        let was_shown = match token.page {
            0 => self.marks.contains(&mark(Outcome::Impression)),
            _ => self.by_source.iter().any(|(origin, _)| *origin == token.origin),
        };
        if was_shown == (outcome == Outcome::Impression) || self.marks.contains(&mark(outcome)) {
            return false;
        }
        push_capped(&mut self.marks, mark(outcome), MAX_MARKS);
        let counts = self.counts(token.origin);
        match outcome {
            Outcome::Impression => counts.exposures += 1,
            Outcome::Click => counts.clicks += 1,
            Outcome::Purchase => counts.purchases += 1,
        }
        true
    }

    /// The counts of each source, and under no source those of all.
    pub fn rows(&self) -> impl Iterator<Item = (Option<Origin>, Counts)> {
        let all = self.by_source.iter().fold(Counts::default(), |all, (_, counts)| Counts {
            exposures: all.exposures + counts.exposures,
            clicks: all.clicks + counts.clicks,
            purchases: all.purchases + counts.purchases,
        });
        self.by_source.iter().map(|(origin, counts)| (Some(*origin), *counts)).chain([(None, all)])
    }
}
