//! One worker's share of a rating matrix, with its ids.

use rayon::prelude::*;
use recoflow_als::{Csr, Peers, Row, Shards};
use recoflow_data::Ids;

use crate::{Result, Team};

const NONE: u32 = u32::MAX;

/// Users and items are in hash order, which does not depend on how the log was read.
#[derive(Clone, Debug)]
pub struct Ratings {
    /// This worker's users, one for each row.
    pub users: Ids,
    /// The items of all workers, one for each column.
    pub items: Ids,
    pub matrix: Csr,
    pub user_shards: Shards,
    pub item_shards: Shards,
}

impl Ratings {
    pub fn new(team: &Team, users: Ids, items: Ids, matrix: Csr) -> Result<Ratings> {
        let (user_sizes, item_sizes) = rayon::join(|| users.shard_sizes(), || items.shard_sizes());
        let (user_shards, item_shards) = (Shards::from_sizes(team.total(user_sizes)?), Shards::from_sizes(item_sizes));
        Ok(Ratings { users, items, matrix, user_shards, item_shards })
    }

    /// The ratings with a row for each of `users` and a column for each of `items`, both in hash order.
    /// Those of other users and items are left out.
    pub fn over(&self, users: &Ids, items: &Ids) -> Csr {
        let columns = places(&self.items, items);
        let row = |row: u32| (if row == NONE { Row::default() } else { self.matrix.row(row as usize) }).iter();
        let renumbered =
            |(item, rating): (u32, f32)| Some((columns[item as usize], rating)).filter(|(to, _)| *to != NONE);
        Csr::from_rows(places(users, &self.users).into_iter().map(|user| row(user).filter_map(renumbered)))
    }

    /// The items of all workers, by the number of users who like them.
    pub fn most_liked(&self, team: &Team) -> Result<Vec<u32>> {
        let mut fans = vec![0u64; self.items.len()];
        self.matrix
            .span(0..self.matrix.rows())
            .iter()
            .for_each(|(item, rating)| fans[item as usize] += u64::from(rating > 0.0));
        let (fans, mut items) = (team.total(fans)?, self.items.tie_order());
        items.par_sort_by_key(|&item| std::cmp::Reverse(fans[item as usize]));
        Ok(items)
    }
}

/// The row in `to` of each id in `from`. Both are in hash order.
fn places(from: &Ids, to: &Ids) -> Vec<u32> {
    to.find_all(from).map(|row| row.map_or(NONE, |row| row as u32)).collect()
}
