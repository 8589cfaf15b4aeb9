//! How the generated shop's customers behave: long tails, tastes, weekly trends, and view-cart-purchase funnels.

use std::ops::Range;

use fastrand::Rng;

use super::Shop;

pub(super) const ACTIONS: [&str; 4] = ["view", "favorite", "cart", "purchase"];

/// Every shop's log ends at the start of 2025.
const END: i64 = 1_735_689_600;
const WEEK: i64 = 7 * 86_400;

pub(super) struct Event {
    pub user: u32,
    pub item: u32,
    pub action: usize,
    pub time: i64,
}

pub(super) struct Person {
    pub age: i32,
    pub gender: &'static str,
    /// Favourite niches, the first most.
    tastes: [u32; 3],
}

/// Items fall into niches, such as one brand's tents. Item `i` is in niche `i % niches`, and low numbers sell best.
pub(super) struct Behaviour<'a> {
    shop: &'a Shop,
    niches: u32,
}

/// A number below `count`, where the chance of `n` falls as `n` to the power of `-steepness`.
fn long_tail(random: &mut Rng, count: u32, steepness: f64) -> u32 {
    // The offset flattens the very top, so that no one user or item is most of the log.
    let (power, offset) = (1.0 - steepness, 1.0 + f64::from(count) / 2000.0);
    let [low, high] = [offset, offset + f64::from(count)].map(|x| libm::pow(x, power));
    ((libm::pow(low + random.f64() * (high - low), 1.0 / power) - offset) as u32).min(count - 1)
}

impl<'a> Behaviour<'a> {
    pub fn new(shop: &'a Shop) -> Self {
        Behaviour { shop, niches: (f64::from(shop.items).sqrt() as u32).max(1) }
    }

    pub fn niche_of(&self, item: u32) -> u32 {
        item % self.niches
    }

    pub fn person(&self, user: u32) -> Person {
        let mut random = self.shop.random(0, user.into());
        let (age, is_woman) = (18 + (random.f64() * random.f64() * 62.0) as i32, random.bool());
        // Each age band and gender leans towards niches of its own.
        let lean = self.shop.random(1, (age / 15 * 2 + i32::from(is_woman)) as u64).u32(..self.niches);
        let first = (lean + long_tail(&mut random, self.niches, 0.7)) % self.niches;
        let related = (first + 1 + random.u32(..3)) % self.niches;
        Person {
            age,
            gender: if is_woman { "female" } else { "male" },
            tastes: [first, related, long_tail(&mut random, self.niches, 0.5)],
        }
    }

    fn item(&self, random: &mut Rng, niche: u32, week: i64) -> u32 {
        let size = (self.shop.items - niche).div_ceil(self.niches);
        niche
            + self.niches
                * match random.u8(..100) {
                    ..8 => self.shop.random(2, (week as u64) << 32 | u64::from(niche)).u32(..size),
                    _ => long_tail(random, size, 0.9),
                }
    }

    /// Some rows of the log, which is in order of time.
    pub fn events(&self, rows: Range<u64>) -> Vec<Event> {
        let (shop, count) = (self.shop, (rows.end - rows.start) as usize);
        let (mut random, mut events) = (shop.random(3, rows.start), Vec::with_capacity(count + 64));
        let span = i64::from(shop.days) * 86_400;
        let time_of = |row: u64| END - span + (span as u128 * u128::from(row) / u128::from(shop.events)) as i64;
        while events.len() < count {
            let (user, time) = (long_tail(&mut random, shop.users, 0.6), time_of(rows.start + events.len() as u64));
            let [first, related, other] = self.person(user).tastes;
            let niche = match random.u8(..100) {
                ..40 => first,
                40..60 => related,
                60..75 => other,
                75..83 => shop.random(4, (time / WEEK) as u64 * 4 + random.u64(..3)).u32(..self.niches),
                _ => long_tail(&mut random, self.niches, 0.8),
            };
            // A visit looks at a few items of one niche, and each step of the funnel loses most.
            for _ in 0..1 + random.u8(..3) {
                let item = self.item(&mut random, niche, time / WEEK);
                let actions: &[usize] = match random.u8(..100) {
                    ..5 => &[0, 2, 3],
                    5..12 => &[0, 2],
                    12..16 => &[0, 1],
                    _ => &[0],
                };
                for &action in actions {
                    events.push(Event { user, item, action, time: time_of(rows.start + events.len() as u64) });
                }
            }
        }
        events.truncate(count);
        events
    }
}
