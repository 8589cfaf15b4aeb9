//! The rating rule: its settings, and what they say of each action.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::actions::usual_weights;
use super::{Action, Actions, Rater};
use crate::time::{DAY, Period};
use crate::{Error, Result};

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

    pub fn has_minimums(&self) -> bool {
        self.min_user_items > 1 || self.min_item_users > 1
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
    pub(super) caps: Vec<f64>,
    /// For each action's byte, the weight of a lone event, or NaN if more than decay bears on it.
    pub(super) lone_weights: Box<[f64; 256]>,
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
        let lone_weights = Box::new(std::array::from_fn(|byte| {
            let action = Action(byte as u8);
            let is_plain = !action.is_undo() && caps.get(action.index()).is_some_and(|&cap| cap >= 1.0);
            if is_plain { actions.weights[action.index()] } else { f64::NAN }
        }));
        Ok(Rule { settings: settings.clone(), actions, caps, lone_weights })
    }

    /// Whether there is a weighted action with this index.
    pub fn has_action(&self, index: usize) -> bool {
        index < self.caps.len()
    }

    /// Whether the weighted action with this index speaks against an item.
    #[inline]
    pub fn is_negative(&self, index: usize) -> bool {
        self.actions.weights[index] < 0.0
    }

    /// Whether an action is one that speaks for an item.
    #[inline]
    pub fn is_positive(&self, action: Action) -> bool {
        !action.is_undo() && self.actions.weights.get(action.index()).is_none_or(|&weight| weight > 0.0)
    }

    pub fn at(&self, as_of: i64) -> Rater<'_> {
        Rater::new(self, as_of)
    }
}
