//! The rating rule: its settings, and the rating of a tally.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::actions::usual_weights;
use super::tally::{ERA, Entry, UNIT, Worth};
use super::{Action, Actions, Tally, arithmetic};
use crate::time::{DAY, Period};
use crate::{Error, Result};

/// A pair that is kept never decays below this, so that it stays liked or disliked.
const SMALLEST: f64 = 1e-20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RatingSettings {
    pub weights: BTreeMap<String, f64>,
    /// Each undoing action, and the one that it undoes. By default, the usual ones.
    pub undo: Option<BTreeMap<String, String>>,
    /// How many times an action counts, at most, for one user and item.
    pub caps: BTreeMap<String, f64>,
    pub half_life: Period,
    pub damping: Damping,
    /// Only this many calendar days count, the as-of day included.
    pub window: Period,
    /// An event counts once for each unit of its quantity.
    pub multiply_by_quantity: bool,
    /// Users with fewer distinct items are dropped.
    pub min_user_items: u32,
    /// Items with fewer distinct users are dropped.
    pub min_item_users: u32,
    /// A user with more events than this within `robot_period` is a robot.
    pub robot_events: Option<u32>,
    pub robot_period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Damping {
    /// `ln(1 + |sum|)`, with the sum's sign.
    Log,
    None,
}

impl Default for RatingSettings {
    fn default() -> Self {
        RatingSettings {
            weights: usual_weights(),
            undo: None,
            caps: BTreeMap::new(),
            half_life: Period(Some(30 * DAY)),
            damping: Damping::Log,
            window: Period(None),
            multiply_by_quantity: false,
            min_user_items: 1,
            min_item_users: 1,
            robot_events: None,
            robot_period: Period(Some(60_000)),
        }
    }
}

impl RatingSettings {
    /// Ratings are taken as they stand, and rows without one are counted.
    pub fn as_given() -> Self {
        RatingSettings { half_life: Period(None), damping: Damping::None, ..RatingSettings::default() }
    }

    /// For held-out events, which count however old they are, and however few a user or an item has.
    pub fn undiminished(&self) -> Self {
        RatingSettings {
            half_life: Period(None),
            window: Period(None),
            min_user_items: 1,
            min_item_users: 1,
            ..self.clone()
        }
    }

    pub fn window_days(&self) -> Result<Option<u32>> {
        let days = |millis: i64| u32::try_from(millis / DAY).ok().filter(|_| millis % DAY == 0);
        let invalid = || Error::Settings("`window` must be whole days, such as \"90d\"".into());
        self.window.0.map(|millis| days(millis).ok_or_else(invalid)).transpose()
    }
}

/// The settings, ready for use.
#[derive(Clone, Debug)]
pub struct Rule {
    pub settings: RatingSettings,
    pub actions: Actions,
    /// By action.
    caps: Vec<f64>,
}

impl Rule {
    pub fn new(settings: &RatingSettings) -> Result<Rule> {
        settings.window_days()?;
        let actions = Actions::new(settings)?;
        let mut caps = vec![f64::INFINITY; actions.weights.len()];
        for (name, &cap) in &settings.caps {
            if cap.is_nan() || cap <= 0.0 {
                return Err(Error::Settings(format!("the cap of `{name}` must be above zero")));
            }
            caps[actions.require(name, "caps")?.index()] = cap;
        }
        Ok(Rule { settings: settings.clone(), actions, caps })
    }

    /// Whether there is a weighted action with this index.
    pub fn has_action(&self, index: usize) -> bool {
        index < self.caps.len()
    }

    /// Whether the weighted action with this index speaks against an item.
    pub fn is_negative(&self, index: usize) -> bool {
        self.actions.weights[index] < 0.0
    }

    /// Whether an action is one that speaks for an item.
    pub fn is_positive(&self, action: Action) -> bool {
        !action.is_undo() && self.actions.weights.get(action.index()).is_none_or(|&weight| weight > 0.0)
    }

    pub fn at(&self, as_of: i64) -> Rater<'_> {
        let now = Worth::at(as_of, self.settings.half_life);
        Rater { rule: self, as_of, half_lives: now.half_lives, per_unit: 1.0 / (now.mantissa as f64 * UNIT as f64) }
    }
}

/// A rating before damping. Damping many in a loop of its own is much faster than each after its sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sum {
    value: f64,
    /// An explicit rating, which stands as it is.
    is_given: bool,
}

impl Sum {
    #[inline(always)]
    fn given(rating: f32) -> Sum {
        Sum { value: rating.into(), is_given: true }
    }

    #[inline(always)]
    fn weighed(value: f64) -> Sum {
        Sum { value, is_given: false }
    }

    pub fn is_liked(self) -> bool {
        self.value > 0.0
    }
}

/// The rule at an as-of time.
pub struct Rater<'a> {
    rule: &'a Rule,
    as_of: i64,
    half_lives: i64,
    per_unit: f64,
}

impl Rater<'_> {
    /// What a tally with no event after the as-of time adds up to. A pair whose events were all undone has no sum.
    #[inline(always)]
    pub fn sum(&self, tally: &Tally) -> Option<Sum> {
        if let Some((_, rating)) = tally.rated {
            return Some(Sum::given(rating));
        }
        let by_action = tally.entries.chunk_by(|a, b| a.action == b.action).filter_map(|eras| self.weigh(eras));
        by_action.reduce(|a, b| a + b).map(Sum::weighed)
    }

    /// The sum of a tally of just this event, as most are, without building it.
    #[inline(always)]
    pub fn sum_of_one(&self, action: Action, time: i64, amount: f32) -> Option<Sum> {
        self.alone(action, self.worth(time), amount)
    }

    /// The sums of consecutive runs of `events`, which end at `ends`. `deed` gives an event's action, time and amount.
    ///
    /// Each step has a loop of its own, so that the processor never has to guess whether a run goes on.
    #[inline(always)]
    pub fn sums<E>(&self, events: &[E], ends: &[u32], deed: impl Fn(&E) -> (Action, i64, f32)) -> Vec<Option<Sum>> {
        let worths: Vec<Worth> = events.iter().map(|event| self.worth(deed(event).1)).collect();
        let of_last = |&end: &u32| {
            let (action, _, amount) = deed(&events[end as usize - 1]);
            self.alone(action, worths[end as usize - 1], amount)
        };
        let mut sums: Vec<Option<Sum>> = ends.iter().map(of_last).collect();

        let (mut longer, mut count, mut start) = (vec![[0; 2]; ends.len()], 0, 0);
        for (&end, run) in ends.iter().zip(0..) {
            longer[count] = [run, start];
            (count, start) = (count + usize::from(end - start > 1), end);
        }
        let mut tally = Tally::default();
        for &[run, start] in &longer[..count] {
            tally.clear();
            for at in start as usize..ends[run as usize] as usize {
                match deed(&events[at]) {
                    (Action::RATED, time, rating) => tally.rate((time, rating)),
                    (action, _, amount) => tally.add_entry(Entry::of(&self.rule.settings, action, worths[at], amount)),
                }
            }
            sums[run as usize] = self.sum(&tally);
        }
        sums
    }

    #[inline(always)]
    fn worth(&self, time: i64) -> Worth {
        Worth::at(time.min(self.as_of), self.rule.settings.half_life)
    }

    #[inline(always)]
    fn alone(&self, action: Action, worth: Worth, amount: f32) -> Option<Sum> {
        if action == Action::RATED {
            return Some(Sum::given(amount));
        }
        self.weigh(&[Entry::of(&self.rule.settings, action, worth, amount)]).map(Sum::weighed)
    }

    /// What one action adds, unless all of it was undone.
    #[inline(always)]
    fn weigh(&self, eras: &[Entry]) -> Option<f64> {
        let (mut events, mut units, mut undone, mut decayed) = (0u64, 0u64, 0u64, 0.0);
        for entry in eras {
            events += entry.events;
            (units, undone) = (units.saturating_add(entry.units), undone.saturating_add(entry.undone));
            // The floor keeps the sign of events that are very many half-lives old.
            let exponent = (entry.era * ERA - self.half_lives).clamp(-800, 0);
            // In halves, since converting 128 bits is a slow library call.
            let sum = (entry.sum >> 64) as u64 as f64 * (1u128 << 64) as f64 + entry.sum as u64 as f64;
            decayed += sum * f64::from_bits(((exponent + 1023) as u64) << 52);
        }
        if units <= undone {
            return None;
        }
        let (action, rule) = (usize::from(eras[0].action), self.rule);
        let count = if rule.settings.multiply_by_quantity { units as f64 / UNIT as f64 } else { events as i64 as f64 };
        let mut kept = if undone == 0 { 1.0 } else { (units - undone) as f64 / units as f64 };
        if kept * count > rule.caps[action] {
            kept = rule.caps[action] / count;
        }
        Some(rule.actions.weights[action] * self.per_unit * kept * decayed)
    }

    #[inline(always)]
    pub fn rating(&self, Sum { value: total, is_given }: Sum) -> f32 {
        let size =
            if self.rule.settings.damping == Damping::Log { arithmetic::ln_1p(total.abs()) } else { total.abs() };
        (if is_given | (total == 0.0) { total + 0.0 } else { size.clamp(SMALLEST, 1e30).copysign(total) }) as f32
    }
}
