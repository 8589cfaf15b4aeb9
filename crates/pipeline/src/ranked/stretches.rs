//! The latest stretches of a log, which are held out one after another.

use recoflow_data::time::DAY;
use recoflow_engine::Team;
use recoflow_engine::rating::{AsOf, Events};

use crate::Result;

const FORTNIGHT: i64 = 14 * DAY;

/// A stretch is a fortnight, unless that has less or more than these shares of the events before its end.
const SHARES: [f64; 2] = [0.03, 0.12];

/// A log of up to this many events is quick to study, and has few people in a stretch, so it gets one stretch more.
const SMALL: u64 = 3_000_000;

/// Fewer events than this teach nothing.
const TOO_FEW: u64 = 500;

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    /// The past, which ends just before it.
    pub past: AsOf,
    pub end: AsOf,
}

pub(super) struct Stretches {
    /// The latest first.
    pub all: Vec<Stretch>,
    /// The length of the latest in fortnights, by which half-lives are scaled.
    pub pace: f32,
    /// The events up to the as-of time that have a time.
    pub events: u64,
}

impl Stretches {
    pub fn new(team: &Team, events: &Events, mut end: AsOf, holds_out: bool) -> Result<Stretches> {
        let before = |time: i64| events.timeline.events_before(time);
        let mut found = Stretches { all: Vec::new(), pace: 1.0, events: before(end.until + 1) };
        while holds_out && found.all.len() < 2 + usize::from(found.events <= SMALL) && before(end.until + 1) >= TOO_FEW
        {
            // From a whole second on, so that events with coarse times are not split oddly.
            let usual = (end.time + 1000 - FORTNIGHT) / 1000 * 1000;
            let share = 1.0 - before(usual) as f64 / before(end.until + 1) as f64;
            let bounded = share.clamp(SHARES[0], SHARES[1]);
            let from = if bounded == share {
                usual
            } else {
                events.quantile(team, 1.0 - bounded, end.until)?.unwrap_or(usual)
            };
            if before(from) < TOO_FEW / 2 || from > end.time {
                break;
            }
            if found.all.is_empty() {
                found.pace = ((end.time - from) as f32 / FORTNIGHT as f32).clamp(0.002, 100.0);
            }
            let past = AsOf { time: from - 1, until: from - 1, strays: None };
            found.all.push(Stretch { past, end: std::mem::replace(&mut end, past) });
        }
        Ok(found)
    }
}
