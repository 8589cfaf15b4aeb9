//! Noise that shows only when all of a user's events are side by side: repeats, robots and erased users.

use recoflow_data::log::NO_TIME;

use super::source::Record;

/// Keeps the earliest of the records that have the same event id, user, item and action, and returns how many went.
///
/// The id alone would not do: systems number their events independently, and an order's lines share its id.
pub(super) fn drop_repeats(records: &mut Vec<Record>, ids: &[u64]) -> u64 {
    let mut tagged: Vec<(u64, Record)> =
        ids.iter().copied().chain(std::iter::repeat(0)).zip(records.drain(..)).collect();
    let (before, identity) =
        (tagged.len(), |(id, record): &(u64, Record)| (*id, record.user, record.item, record.action()));
    tagged.sort_unstable_by(|a, b| {
        a.0.cmp(&b.0).then_with(|| {
            (identity(a), a.1.time(), a.1.amount.to_bits()).cmp(&(identity(b), b.1.time(), b.1.amount.to_bits()))
        })
    });
    tagged.dedup_by(|a, b| a.0 != 0 && identity(a) == identity(b));
    records.extend(tagged.iter().map(|(_, record)| *record));
    (before - records.len()) as u64
}

/// Drops every user with more than `most` events within `period`, and returns how many records went.
pub(super) fn drop_robots(records: &mut Vec<Record>, most: usize, period: i64) -> u64 {
    records.sort_unstable_by_key(|record| (record.user, record.time()));
    let is_burst = |burst: &[Record]| burst[0].time() != NO_TIME && burst[most].time() - burst[0].time() < period;
    let people = records.chunk_by(|a, b| a.user == b.user).filter(|events| !events.windows(most + 1).any(is_burst));
    let kept: Vec<Record> = people.flatten().copied().collect();
    (std::mem::replace(records, kept).len() - records.len()) as u64
}

/// Drops what each of the `erased` users did up to the time beside them, and returns how many records went.
pub(super) fn drop_erased(records: &mut Vec<Record>, erased: &[(u32, i64)]) -> u64 {
    let before = records.len();
    if !erased.is_empty() {
        let erased_at = |user: u32| erased.binary_search_by_key(&user, |(row, _)| *row).ok().map(|at| erased[at].1);
        records.retain(|record| erased_at(record.user).is_none_or(|at| record.time() > at));
    }
    (before - records.len()) as u64
}
