//! All that the rating rule needs to know about one user and item.
//!
//! Everything in a tally is a whole number, so tallies add in any order to the same bits. Decay is measured against a
//! fixed epoch, under which later events are worth more, and a rating divides by the worth of its as-of time. A log
//! spans hundreds of half-lives, so each stretch of [`ERA`] of them has a sum, and so an exponent, of its own.

use serde::{Deserialize, Serialize};

use super::{Action, RatingSettings, arithmetic};
use crate::time::Period;

pub(super) const ERA: i64 = 32;
const MANTISSA_BITS: u8 = 31;

/// Quantities are counted in thousandths.
pub(super) const UNIT: u64 = 1000;

/// `2^(time / half-life)`, as whole half-lives and a mantissa.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub(super) struct Worth {
    pub half_lives: i64,
    pub mantissa: u64,
}

impl Worth {
    #[inline(always)]
    pub fn at(time: i64, half_life: Period) -> Worth {
        let Some(half_life) = half_life.0 else { return Worth { half_lives: 0, mantissa: 1 << MANTISSA_BITS } };
        // Times have under 50 bits, so all but the second division is exact. Floats, unlike integers, divide in vectors.
        let (time, half_life) = (time as f64, half_life as f64);
        let (whole, half_lives) = arithmetic::floor(time / half_life);
        let fraction = arithmetic::exp2((time - whole * half_life) / half_life);
        Worth { half_lives, mantissa: arithmetic::floor(fraction * f64::from(1u32 << MANTISSA_BITS)).1 as u64 }
    }
}

/// One action in one era.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub action: u8,
    pub era: i64,
    pub events: u64,
    pub units: u64,
    pub undone: u64,
    pub sum: u128,
}

impl Entry {
    /// One event that is not an explicit rating.
    #[inline(always)]
    pub fn of(settings: &RatingSettings, action: Action, worth: Worth, quantity: f32) -> Entry {
        let units =
            if quantity == 1.0 { UNIT } else { ((f64::from(quantity) * UNIT as f64 + 0.5) as u64).clamp(1, 1 << 50) };
        let entry = Entry { action: action.index() as u8, era: worth.half_lives.div_euclid(ERA), ..Entry::default() };
        if action.is_undo() {
            return Entry { undone: units, ..entry };
        }
        let times = if settings.multiply_by_quantity { units } else { UNIT };
        let sum = u128::from(worth.mantissa << worth.half_lives.rem_euclid(ERA)) * u128::from(times);
        Entry { events: 1, units, sum, ..entry }
    }

    /// Adds one of the same action and era.
    #[inline(always)]
    pub fn add(&mut self, other: Entry) {
        self.events += other.events;
        self.units = self.units.saturating_add(other.units);
        self.undone = self.undone.saturating_add(other.undone);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

/// One event of a user who is known from the context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deed {
    pub item: u32,
    pub action: Action,
    pub time: i64,
    /// The quantity, or the rating.
    pub amount: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    #[inline(always)]
    pub fn add(&mut self, settings: &RatingSettings, action: Action, time: i64, latest: i64, amount: f32) {
        if action == Action::RATED {
            return self.rate((time, amount));
        }
        self.add_entry(Entry::of(settings, action, Worth::at(time.min(latest), settings.half_life), amount));
    }

    /// The index of each action that was not wholly undone, and how many events it had.
    pub fn standing(&self) -> impl Iterator<Item = (usize, u64)> {
        self.entries.chunk_by(|a, b| a.action == b.action).filter_map(|eras| {
            let total = |part: fn(&Entry) -> u64| eras.iter().map(part).fold(0, u64::saturating_add);
            (total(|era| era.units) > total(|era| era.undone)).then(|| (eras[0].action.into(), total(|era| era.events)))
        })
    }

    pub fn is_rated(&self) -> bool {
        self.rated.is_some()
    }

    /// Adds a tally that was made under the same settings.
    pub fn merge(&mut self, other: &Tally) {
        other.entries.iter().for_each(|entry| self.add_entry(*entry));
        other.rated.into_iter().for_each(|rated| self.rate(rated));
    }

    #[inline]
    pub(super) fn rate(&mut self, rated: (i64, f32)) {
        // Adding zero makes -0 the 0 that it compares equal to.
        self.rated = Some(self.rated.filter(|known| *known >= rated).unwrap_or((rated.0, rated.1 + 0.0)));
    }

    #[inline(always)]
    pub(super) fn add_entry(&mut self, new: Entry) {
        let key = |entry: &Entry| (entry.action, entry.era);
        match self.entries.iter().position(|entry| key(entry) >= key(&new)) {
            None => self.entries.push(new),
            Some(at) if key(&self.entries[at]) > key(&new) => self.entries.insert(at, new),
            Some(at) => self.entries[at].add(new),
        }
    }
}
