//! From ranked candidates to a list: variety, the places that are kept, and filling up.

use foldhash::HashMap;

use crate::brief::Brief;
use crate::candidates::Desk;
use crate::{Pick, Source};

/// A neighbour of the item that was just touched is at this place at the latest.
const FOLLOWER_PLACE: usize = 9;

/// Hot items that the cap on categories may turn away before each category's own hot items are looked through instead.
const REFUSALS: usize = 500;

/// Which of the rules apply. A list of one category needs no variety, and that of one source keeps no places.
pub(crate) struct Rules<'a> {
    pub beside: &'a [u32],
    pub varies: bool,
    pub keeps_new_places: bool,
    /// The eligible neighbours of the item that was just touched.
    pub followers: &'a [u32],
}

struct Shelves<'a> {
    brief: &'a Brief<'a>,
    cap: Option<usize>,
    filled: HashMap<u32, usize>,
    list: Vec<Pick>,
}

impl Shelves<'_> {
    fn is_full(&self, category: u32) -> bool {
        self.cap.is_some_and(|cap| self.filled.get(&category).is_some_and(|&filled| filled >= cap))
    }

    /// Adds an item, unless a category of its own is full.
    fn take(&mut self, pick: Pick) -> bool {
        let categories = self.cap.map_or(&[][..], |_| self.brief.ranker.stock.categories_of(pick.item));
        let fits = !categories.iter().any(|&category| self.is_full(category));
        if fits {
            categories.iter().for_each(|&category| *self.filled.entry(category).or_default() += 1);
            // Scores never rise down a list, wherever an item was moved from.
            let score = self.list.last().map_or(pick.score, |last| last.score.min(pick.score));
            self.list.push(Pick { score, ..pick });
        }
        fits
    }

    fn lacks(&self) -> bool {
        self.list.len() < self.brief.count
    }
}

pub(crate) fn arrange(desk: &mut Desk, brief: &Brief<'_>, mut ranked: Vec<Pick>, rules: &Rules<'_>) -> Vec<Pick> {
    let (settings, stock, trends) = (&brief.ranker.known.settings, &brief.ranker.stock, &brief.ranker.trends);
    let in_turn = rules.varies && settings.categories_in_turn;
    if in_turn {
        // The hottest of each category stand by, so that every category has something for its turn.
        desk.bar(ranked.iter().map(|pick| pick.item));
        for hot in trends.hot_by_category.iter().take(REFUSALS) {
            let most = brief.count.div_ceil(trends.hot_by_category.len());
            let spare: Vec<u32> = hot.iter().copied().filter(|&item| desk.admits(brief, item)).take(most).collect();
            let score = ranked.last().map_or(0.0, |last| last.score);
            desk.bar(spare.iter().copied());
            ranked.extend(spare.into_iter().map(|item| Pick { item, source: Source::Category, score }));
        }
        let mut turns = HashMap::<Option<u32>, usize>::default();
        ranked.sort_by_cached_key(|pick| {
            *turns.entry(stock.categories_of(pick.item).first().copied()).and_modify(|turn| *turn += 1).or_default()
        });
    }
    if let Some(at) = ranked.iter().position(|pick| rules.followers.contains(&pick.item)) {
        let place = FOLLOWER_PLACE.min(brief.count.saturating_sub(1));
        ranked[place.min(at)..=at].rotate_right(1);
    }

    let cap = settings.max_per_category.filter(|_| rules.varies);
    let mut shelves =
        Shelves { brief, cap, filled: HashMap::default(), list: Vec::with_capacity(brief.count.min(ranked.len())) };
    rules
        .beside
        .iter()
        .flat_map(|&item| stock.categories_of(item))
        .for_each(|&category| *shelves.filled.entry(category).or_default() += 1);
    let share = if rules.keeps_new_places { settings.new.share } else { 0.0 };
    let is_new = |pick: &Pick| trends.is_new[pick.item as usize];
    let (mut next, mut new, mut has_more_new) = (0, 0, true);
    while shelves.lacks() && next < ranked.len() {
        // The first place that is kept comes about halfway into each stretch of the list.
        let is_due = has_more_new && new < ((shelves.list.len() + 1) as f64 * share + 0.45) as usize;
        if is_due && !is_new(&ranked[next]) && !rules.followers.contains(&ranked[next].item) {
            match ranked[next..].iter().position(is_new) {
                Some(at) => {
                    ranked[next..=next + at].rotate_right(1);
                    ranked[next] = Pick { source: Source::New, score: ranked[next + 1].score, ..ranked[next] };
                }
                None => has_more_new = false,
            }
        }
        new += usize::from(shelves.take(ranked[next]) && is_new(&ranked[next]));
        next += 1;
    }
    if !shelves.lacks() {
        return shelves.list;
    }

    desk.bar(ranked.iter().map(|pick| pick.item));
    let mut fill = |shelves: &mut Shelves<'_>, hot: &[u32], mut refusals: usize| {
        for &item in hot {
            if !shelves.lacks() || refusals == 0 {
                return;
            } else if desk.admits(brief, item) {
                let is_taken = shelves.take(Pick { item, source: Source::Hot, score: trends.heat[item as usize] });
                desk.bar(is_taken.then_some(item).into_iter());
                refusals -= usize::from(!is_taken);
            }
        }
    };
    fill(&mut shelves, brief.hot(), REFUSALS);
    for (hot, category) in trends.hot_by_category.iter().zip(0..).filter(|_| cap.is_some()) {
        if !shelves.is_full(category) {
            fill(&mut shelves, hot, 20);
        }
    }
    shelves.list
}
