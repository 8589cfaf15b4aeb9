//! All that the rating rule needs to know about one user and item.
//!
//! Everything in a tally is a whole number, so tallies add in any order to the same bits. Decay is measured against a
//! fixed epoch, under which later events are worth more, and a rating divides by the worth of its as-of time. A log
//! spans hundreds of half-lives, so each stretch of [`ERA`] of them has a sum, and so an exponent, of its own.

use super::{Action, RatingSettings};
use crate::time::Period;

pub(super) const ERA: i64 = 32;
pub(super) const MANTISSA_BITS: u8 = 31;

/// Quantities are counted in thousandths.
pub(super) const UNIT: u64 = 1000;

/// `2^(time / half-life)`, as whole half-lives and a mantissa.
#[derive(Clone, Copy)]
pub(super) struct Worth {
    pub half_lives: i64,
    pub mantissa: u64,
}

impl Worth {
    #[inline]
    pub fn at(time: i64, half_life: Period) -> Worth {
        let Some(half_life) = half_life.0 else { return Worth { half_lives: 0, mantissa: 1 << MANTISSA_BITS } };
        // A pure Rust function, since the system's may differ in its last bit from host to host.
        let fraction = libm::exp2(time.rem_euclid(half_life) as f64 / half_life as f64);
        Worth { half_lives: time.div_euclid(half_life), mantissa: (fraction * f64::from(1u32 << MANTISSA_BITS)) as i64 as u64 }
    }
}

/// One action in one era.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub action: u8,
    pub era: i64,
    pub events: u64,
    pub units: u64,
    pub undone: u64,
    pub sum: u128,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// In order of action and era.
    pub(super) entries: Vec<Entry>,
    /// The latest explicit rating, and its time. Of two at the same time, the higher.
    pub(super) rated: Option<(i64, f32)>,
}

impl Tally {
    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.rated = None;
    }

    /// Adds an event. `amount` is its quantity, or its rating. It is worth no more than one at the time `latest`.
    #[inline]
    pub fn add(&mut self, settings: &RatingSettings, action: Action, time: i64, latest: i64, amount: f32) {
        if action == Action::RATED {
            return self.rate((time, amount));
        }
        let units = ((f64::from(amount) * UNIT as f64 + 0.5) as i64).clamp(1, 1 << 50) as u64;
        let (worth, index) = (Worth::at(time.min(latest), settings.half_life), action.index() as u8);
        let entry = Entry { action: index, era: worth.half_lives.div_euclid(ERA), ..Entry::default() };
        self.add_entry(if action.is_undo() {
            Entry { undone: units, ..entry }
        } else {
            let times = if settings.multiply_by_quantity { units } else { UNIT };
            let sum = u128::from(worth.mantissa << worth.half_lives.rem_euclid(ERA)) * u128::from(times);
            Entry { events: 1, units, sum, ..entry }
        });
    }

    /// Adds a tally that was made under the same settings.
    pub fn merge(&mut self, other: &Tally) {
        other.entries.iter().for_each(|entry| self.add_entry(*entry));
        other.rated.into_iter().for_each(|rated| self.rate(rated));
    }

    #[inline]
    fn rate(&mut self, rated: (i64, f32)) {
        // Adding zero makes -0 the 0 that it compares equal to.
        self.rated = Some(self.rated.filter(|known| *known >= rated).unwrap_or((rated.0, rated.1 + 0.0)));
    }

    #[inline(always)]
    fn add_entry(&mut self, new: Entry) {
        let key = |entry: &Entry| (entry.action, entry.era);
        match self.entries.iter().position(|entry| key(entry) >= key(&new)) {
            None => self.entries.push(new),
            Some(at) if key(&self.entries[at]) > key(&new) => self.entries.insert(at, new),
            Some(at) => {
                let entry = &mut self.entries[at];
                entry.events += new.events;
                entry.units = entry.units.saturating_add(new.units);
                entry.undone = entry.undone.saturating_add(new.undone);
                entry.sum = entry.sum.saturating_add(new.sum);
            }
        }
    }
}
