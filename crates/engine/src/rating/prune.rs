//! The parts become one matrix, less the users and items that have too few ratings, or none.

use rayon::prelude::*;
use recoflow_als::{Csr, Peers};
use recoflow_data::Ids;
use recoflow_data::log::{Account, RatingSettings};

use super::fold::Part;
use crate::{Ratings, Result, Team};

/// The ratings, and this worker's account of the events that reached the parts.
pub(super) fn assemble(
    team: &Team,
    users: &Ids,
    items: &Ids,
    mut parts: Vec<Part>,
    settings: &RatingSettings,
) -> Result<(Ratings, Account)> {
    let counts = to_minimums(team, items.len(), &mut parts, settings)?;
    let rows = parts.iter().flat_map(|part| part.rows.iter());
    let users = users.iter().zip(rows).filter(|(_, row)| !row.is_empty()).map(|(id, _)| id).collect();
    let mut account = Account::default();
    parts.iter_mut().for_each(|part| account.merge(std::mem::take(&mut part.account)));
    let mut matrix = Csr::concat(parts.into_iter().map(|part| part.rows).collect());
    matrix.drop_empty_rows();

    let kept: Vec<u32> = (0..items.len() as u32).filter(|&item| counts[item as usize] > 0).collect();
    if kept.len() < items.len() {
        let mut columns = counts;
        kept.iter().zip(0..).for_each(|(&item, column)| columns[item as usize] = column);
        matrix.columns_mut().par_iter_mut().for_each(|item| *item = columns[*item as usize]);
    }
    Ok((Ratings::new(team, users, items.select(&kept), matrix)?, account))
}

/// Drops ratings until the minimum counts hold, and returns how many users of all workers each of the `items` has.
pub(super) fn to_minimums(
    team: &Team,
    items: usize,
    parts: &mut [Part],
    settings: &RatingSettings,
) -> Result<Vec<u32>> {
    let (least_users, least_items) = (settings.min_item_users.max(1), settings.min_user_items as usize);
    // Dropping an item can leave a user with too few, and the other way round.
    loop {
        let count = |mut counts: Vec<u32>, part: &Part| {
            part.rows.columns().iter().for_each(|&item| counts[item as usize] += 1);
            counts
        };
        let shares = parts.par_chunks(parts.len() / rayon::current_num_threads().min(8) + 1);
        let shares: Vec<Vec<u32>> = shares.map(|parts| parts.iter().fold(vec![0; items], count)).collect();
        let counts =
            team.total((0..items).map(|item| shares.iter().map(|share| share[item]).sum::<u32>()).collect())?;
        if !settings.has_minimums() {
            return Ok(counts);
        }
        let dropped = parts
            .par_iter_mut()
            .map(|part| prune(part, |item| counts[item as usize] >= least_users, least_items))
            .sum();
        if team.total::<usize>(vec![dropped])?[0] == 0 {
            return Ok(counts);
        }
    }
}

/// Drops the ratings of rare items, and then of users with too few others. Returns how many went.
fn prune(part: &mut Part, is_common: impl Fn(u32) -> bool, least_items: usize) -> usize {
    let (mut rows, mut events, mut before) = (Csr::default(), Vec::new(), part.events.iter());
    let (mut rare, mut sparse) = (0, 0);
    for row in part.rows.iter() {
        let has_enough = row.columns.iter().filter(|&&item| is_common(item)).count() >= least_items;
        for ((item, rating), &count) in row.iter().zip(&mut before) {
            if !is_common(item) {
                rare += u64::from(count);
            } else if !has_enough {
                sparse += u64::from(count);
            } else {
                rows.push(item, rating);
                events.push(count);
            }
        }
        rows.end_row();
    }
    part.account.drop_rows("min_item_users", rare);
    part.account.drop_rows("min_user_items", sparse);
    part.account.used -= rare + sparse;
    part.events = events;
    std::mem::replace(&mut part.rows, rows).entries() - part.rows.entries()
}
