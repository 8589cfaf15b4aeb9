//! The table of user, item and rating. It is written as it is folded, so the ratings are never held whole.

use std::ops::Range;
use std::sync::Mutex;

use recoflow_als::Peers;
use recoflow_data::lock;
use recoflow_data::log::{Account, Rule};
use recoflow_data::storage::Location;
use recoflow_data::write::{self, BATCH, Column, Format, Type};

use super::fold::Part;
use super::{Cut, Indexed, Totals, prune};
use crate::{Error, Marks, Result, Team};

const SCHEMA: [(&str, Type); 3] = [("user", Type::Text), ("item", Type::Text), ("rating", Type::Float)];

impl Indexed {
    /// Writes this worker's ratings.
    pub fn write(&self, team: &Team, rule: &Rule, cut: &Cut, location: &Location, format: Format) -> Result<Totals> {
        // Minimum counts are the exception: they show only in all the ratings together.
        let mut pruned = rule.settings.has_minimums().then(|| self.fold_all(team, rule, cut)).transpose()?;
        if let Some(parts) = &mut pruned {
            prune::to_minimums(team, self.items.len(), parts, &rule.settings)?;
        }
        let (batches, own) = (self.batches(), Mutex::new((Account::default(), vec![0; 2])));
        let (progress, rated) = (&*team.progress, Marks::new(self.items.len()));
        progress.begin("rate", batches.len() as u64);
        write::table(location, format, &SCHEMA, batches.len(), |batch, encoder| {
            let (places, mut buffers) = (batches[batch].clone(), Default::default());
            let unfolded = places.clone().filter(|_| pruned.is_none());
            let folded: Vec<Part> =
                unfolded.map(|place| self.fold(place, rule, cut, &mut buffers)).collect::<Result<_>>()?;
            let parts = pruned.as_ref().map_or(&folded[..], |all| &all[places.clone()]);

            let lengths = || parts.iter().flat_map(|part| part.rows.iter().map(|row| row.len()));
            let items = Vec::from_iter(parts.iter().map(|part| part.rows.columns())).concat();
            let ratings = Vec::from_iter(parts.iter().map(|part| part.rows.values())).concat();
            rated.mark(items.iter().copied());
            let users = lengths().filter(|&length| length > 0).count();
            {
                let (account, counts) = &mut *lock(&own);
                parts.iter().for_each(|part| account.merge(part.account.clone()));
                (counts[0], counts[1]) = (counts[0] + users, counts[1] + ratings.len());
            }
            progress.advance(1)?;
            let users = Column::Runs(&self.users, (self.source(places.start).users.start..).zip(lengths()).collect());
            Ok::<_, Error>(encoder.encode(&[
                users,
                Column::Text(&self.items, items.into()),
                Column::Float(ratings.into()),
            ])?)
        })?;

        let (account, counts) = std::mem::take(&mut *lock(&own));
        let (counts, items) = (team.total(counts)?, rated.count(team)?);
        Ok(Totals { account: self.account_with(team, &account)?, users: counts[0], items, ratings: counts[1] })
    }

    /// Runs of partitions with events for about a batch of ratings each, or fewer if the threads would then lack work.
    fn batches(&self) -> Vec<Range<usize>> {
        let (mut batches, mut start, mut events) = (Vec::new(), 0, 0);
        let all: usize = (0..self.partitions()).map(|partition| self.source(partition).events()).sum();
        let size = (all / 8).clamp(BATCH / 32, BATCH * 3 / 2);
        for end in 1..=self.partitions() {
            events += self.source(end - 1).events();
            if events >= size || end == self.partitions() {
                batches.push(start..end);
                (start, events) = (end, 0);
            }
        }
        batches
    }
}
