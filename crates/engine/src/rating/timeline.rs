//! When a log's events happened, day by day, and which of those times can be believed.

use std::collections::BTreeMap;

use recoflow_data::time::DAY;
use serde::{Deserialize, Serialize};

/// A silence this long, with under [`STRAY_SHARE`] of the events after it, makes those strays.
const STRAY_GAP: i64 = 60 * DAY;
const STRAY_SHARE: f64 = 0.01;

/// For each day with events, their number and the time of the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline(pub(super) BTreeMap<i64, (u64, i64)>);

/// The time at which a log is rated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsOf {
    pub time: i64,
    /// Events after `time` and up to this count as if they happened at `time`. Later ones are left out.
    pub until: i64,
    /// How many events come after `time`, and when the last of them claims to be.
    pub strays: Option<(u64, i64)>,
}

/// Fewer than this many of a log's events are too few to say when it ends. In a small log, that is one or two.
fn few(events: u64) -> f64 {
    (STRAY_SHARE * events as f64).max((events as f64 / 10.0).min(3.0))
}

impl Timeline {
    pub(super) fn merge(&mut self, other: Timeline) {
        for (day, (count, last)) in other.0 {
            let known = self.0.entry(day).or_insert((0, last));
            *known = (known.0 + count, known.1.max(last));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how many events lie before `time`: the day of that time counts in proportion.
    pub fn events_before(&self, time: i64) -> u64 {
        let part = |(&day, &(count, last)): (&i64, &(u64, i64))| match last < time {
            true => count,
            false => (count as f64 * (time - day * DAY).max(0) as f64 / (last + 1 - day * DAY).max(1) as f64) as u64,
        };
        self.0.range(..=time.div_euclid(DAY).max(0)).map(part).sum()
    }

    /// The newest plausible event, so that a wrong date cannot decay the rest of the log away.
    ///
    /// A minority of events that lie in the future are left out. A few that follow a long silence may be real, so they
    /// are kept, though they do not move the time.
    pub fn newest_plausible(&self, now: i64) -> Option<AsOf> {
        let days: Vec<(u64, i64)> = self.0.values().copied().collect();
        let events = |days: &[(u64, i64)]| days.iter().map(|(count, _)| count).sum::<u64>();
        let (past, future) = days.split_at(days.partition_point(|&(_, last)| last <= now + DAY));
        // A log that runs on into the future without a break has a clock that is ahead, not stray dates.
        let is_apart = past.last().zip(future.first()).is_some_and(|(before, after)| after.1 - before.1 > 2 * DAY);
        let is_few =
            events(future) as f64 <= STRAY_SHARE * events(past) as f64 || (is_apart && events(future) <= events(past));
        let possible = if is_few { past } else { &days[..] };

        let (allowed, mut after, mut plausible) = (few(events(possible)), 0, possible.len());
        for day in (1..possible.len()).rev() {
            after += possible[day].0;
            if after as f64 >= allowed {
                break;
            } else if possible[day].1 - possible[day - 1].1 > STRAY_GAP {
                plausible = day;
            }
        }
        let time = possible[..plausible].last()?.1;
        let until = possible.iter().map(|(_, last)| *last).take_while(|&last| last <= time.max(now + DAY)).last()?;
        Some(AsOf {
            time,
            until,
            strays: days[plausible..].last().map(|(_, last)| (events(&days[plausible..]), *last)),
        })
    }

    /// The start of the day in which `share` of the events up to `until` is reached, and how many of its events that takes.
    pub(super) fn day_of_quantile(&self, share: f64, until: i64) -> Option<(i64, u64)> {
        let mut days = self.0.iter().filter(|(day, _)| *day * DAY <= until);
        let total: u64 = days.clone().map(|(_, (count, _))| count).sum();
        let mut wanted = ((total as f64 * share) as u64).min(total.checked_sub(1)?);
        let (day, _) = days.find(|(_, (count, _))| wanted.checked_sub(*count).map(|rest| wanted = rest).is_none())?;
        Some((day * DAY, wanted))
    }
}
