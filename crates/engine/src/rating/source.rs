//! One partition's events, read back: screened for noise, and sorted by user and item.

use std::io;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use recoflow_data::Codes;
use recoflow_data::log::{Account, Action, NO_TIME, RatingSettings};

use super::collect::Waiting;
use super::held::Waits;
use super::{Cut, screen};

/// An event of a partition: its user's row there, and its item's column.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(super) struct Record {
    pub user: u32,
    pub item: u32,
    stamp: i64,
    pub amount: f32,
}

impl Record {
    #[inline(always)]
    pub fn pair(&self) -> [u32; 2] {
        [self.user, self.item]
    }

    #[inline(always)]
    pub fn time(&self) -> i64 {
        self.stamp >> 8
    }

    #[inline(always)]
    pub fn action(&self) -> Action {
        Action(self.stamp as u8)
    }
}

pub(super) struct Source<'a> {
    /// Its place among all partitions.
    pub number: usize,
    pub waits: &'a Waits,
    /// For each user's code, their row in their partition.
    pub rows: &'a Codes,
    /// For each item's code, its column.
    pub columns: &'a Codes,
    /// Its users, among this worker's.
    pub users: Range<usize>,
    /// The rows of users who were erased, in order, and when.
    pub erased: &'a [(u32, i64)],
}

impl Source<'_> {
    pub fn events(&self) -> usize {
        self.waits.len(self.number)
    }

    fn is_in(&self, cut: &Cut) -> bool {
        self.number.is_multiple_of(cut.sample.max(1))
    }

    /// Repeats and robots show only when all of a user's events are side by side.
    pub fn may_be_sliced(&self, settings: &RatingSettings) -> bool {
        !self.waits.has_event_ids(self.number) && settings.robot_events.is_none()
    }

    /// Calls `visit` with the events that count, about `most` at a time, and accounts for them all.
    pub fn read(
        &self,
        settings: &RatingSettings,
        cut: &Cut,
        [records, spare]: &mut [Vec<Record>; 2],
        most: usize,
        mut visit: impl FnMut(&[Record]),
    ) -> io::Result<Account> {
        let mut account = Account::default();
        if !self.is_in(cut) {
            return Ok(account);
        }
        let (amounts, ids) = self.waits.extras(self.number)?;
        let mut pass = |records: &mut Vec<Record>| {
            if !ids.is_empty() {
                account.drop_rows("repeated event id", screen::drop_repeats(records, &ids));
            }
            account.drop_rows("erased user", screen::drop_erased(records, self.erased));
            drop_outside(records, cut, &mut account);
            if let Some((most, period)) = settings.robot_events.zip(settings.robot_period.0) {
                account.drop_rows("robot", screen::drop_robots(records, most as usize, period));
            }
            account.used += records.len() as u64;
            sort(records, spare, self.users.len());
            visit(records);
            records.clear();
        };
        let mut amounts = amounts.iter().copied();
        records.clear();
        self.waits.read(self.number, |block| {
            let (rows, columns, start) = (self.rows, self.columns, records.len());
            records.extend(block.iter().map(|&Waiting { user, item, stamp }| Record {
                user: rows.get(user),
                item: columns.get(item),
                stamp,
                amount: 1.0,
            }));
            records[start..].iter_mut().zip(&mut amounts).for_each(|(record, amount)| record.amount = amount);
            if records.len() >= most {
                pass(records);
            }
        })?;
        pass(records);
        Ok(account)
    }
}

fn drop_outside(records: &mut Vec<Record>, cut: &Cut, account: &mut Account) {
    let before = records.len();
    let late = records.iter().filter(|record| record.time() > cut.as_of.until).count();
    if late > 0 || cut.from > NO_TIME {
        records.retain(|record| {
            record.time() <= cut.as_of.until && (record.time() >= cut.from || record.time() == NO_TIME)
        });
    }
    account.drop_rows("before the window", (before - records.len() - late) as u64);
    account.drop_rows("after the as-of time", late as u64);
}

/// Sorts by user and then item: a counting sort for each digit of the two together.
fn sort(records: &mut Vec<Record>, spare: &mut Vec<Record>, users: usize) {
    // A table of ratings that we wrote is in order already.
    if records.len() < 48 || records.is_sorted_by_key(|record| (record.user, record.item)) {
        return records.sort_unstable_by_key(|record| (record.user, record.item));
    }
    let item_bits = 32 - records.iter().fold(1, |all, record| all | record.item).leading_zeros();
    let bits = item_bits + users.next_power_of_two().ilog2();
    let digit = bits.div_ceil(bits.div_ceil(records.len().ilog2().clamp(7, 13) + 1));
    let mut places = vec![0u32; 1 << digit];
    spare.resize(records.len(), Record::zeroed());
    for shift in (0..bits).step_by(digit as usize) {
        let key = |record: &Record| {
            ((u64::from(record.user) << item_bits | u64::from(record.item)) >> shift) as usize & ((1 << digit) - 1)
        };
        places.fill(0);
        records.iter().for_each(|record| places[key(record)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for record in records.iter() {
            let place = &mut places[key(record)];
            spare[*place as usize] = *record;
            *place += 1;
        }
        std::mem::swap(records, spare);
    }
}
