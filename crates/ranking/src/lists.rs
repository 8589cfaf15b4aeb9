//! Making lists: the sources' candidates, ranked and arranged.

use std::cell::RefCell;

use recoflow_als::scored::{Scored, keep_best};
use recoflow_als::{Csr, Factors, Row};

use crate::arrange::{Rules, arrange};
use crate::brief::Brief;
use crate::candidates::{Desk, FOLLOWERS};
use crate::features::{self, Features};
use crate::neighbours::row_of;
use crate::{Blend, Lesson, Person, Ranker, Ranking, Result, Source};

/// The candidates of each source for a list of up to 100, in the order of [`Source`].
const CANDIDATES: [usize; 8] = [70, 12, 100, 16, 36, 12, 8, 8];

/// An item with fewer fans has neighbours by content before those by factors.
const FEW_FANS: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub item: u32,
    pub source: Source,
    pub score: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub count: usize,
    pub category: Option<&'a str>,
    /// By default, those of the settings.
    pub sources: Option<&'a [Source]>,
    pub ranking: Option<Ranking>,
    /// Items that are hidden, or were shown already.
    pub skip: &'a [u32],
    /// Items that the same list has already. They count towards the cap on each category.
    pub beside: &'a [u32],
    pub now: i64,
}

impl Ask<'_> {
    pub fn new(count: usize, now: i64) -> Self {
        Ask { count, category: None, sources: None, ranking: None, skip: &[], beside: &[], now }
    }
}

/// People with their factors, which are a row each.
pub type Group<'a> = (&'a [Person], &'a Factors);

impl Ranker {
    /// Someone's list. It is short only if no other item is eligible.
    pub fn recommend(&self, person: &Person, ask: &Ask<'_>) -> Vec<Pick> {
        let people = std::slice::from_ref(person);
        let needs_factors = !matches!(self.sources(ask), [alone] if *alone != Source::Als);
        let vectors =
            if needs_factors { self.fold_in(people) } else { Factors::zeros(1, self.known.fold_in.fixed().rank()) };
        self.recommend_all((people, &vectors), ask).remove(0)
    }

    /// The same for several, which is much faster than one by one.
    pub fn recommend_all(&self, group: Group<'_>, ask: &Ask<'_>) -> Vec<Vec<Pick>> {
        let (sources, mut features) = (self.sources(ask), Vec::new());
        let blend = self.blend_for(ask);
        self.each(group, ask, |desk, brief, row, followers| {
            let is_blended = sources.len() > 1 && !brief.latest.is_empty();
            let mut ranked: Vec<Pick> = desk
                .candidates
                .iter()
                .map(|best| Pick { item: best.item, source: best.source, score: best.score })
                .collect();
            if is_blended {
                features::of_candidates(desk, brief, (group.1, row), &mut features);
                desk.scored
                    .extend(features.iter().zip(0..).map(|(features, at)| Scored::new(blend.score(features), at)));
                keep_best(&mut desk.scored, usize::MAX);
                ranked = desk
                    .scored
                    .drain(..)
                    .map(|best| Pick { score: best.score(), ..ranked[best.item() as usize] })
                    .collect();
            }
            let varies = brief.category.is_none() && sources != [Source::Frequent];
            let keeps_new_places = sources.len() > 1 && sources.contains(&Source::New);
            arrange(desk, brief, ranked, &Rules { beside: ask.beside, varies, keeps_new_places, followers })
        })
    }

    /// What there is to learn from the items, in order, that each person went on to like.
    pub fn lesson(&self, group: Group<'_>, ask: &Ask<'_>, liked: &[Vec<u32>]) -> Lesson {
        let (mut lesson, mut features) = (Lesson::default(), Vec::new());
        self.each(group, ask, |desk, brief, row, _| {
            if !brief.latest.is_empty() {
                features::of_candidates(desk, brief, (group.1, row), &mut features);
                lesson.add(&features, |i| liked[row].binary_search(&desk.candidates[i].item).is_ok());
            }
        });
        lesson
    }

    /// The features of one item among someone's candidates, and the average of them all.
    pub(crate) fn features(&self, person: &Person, ask: &Ask<'_>, item: u32) -> Option<[Features; 2]> {
        let (people, mut features) = (std::slice::from_ref(person), Vec::new());
        let vectors = self.fold_in(people);
        let found = self.each((people, &vectors), ask, |desk, brief, row, _| {
            let at = desk.force(item);
            features::of_candidates(desk, brief, (&vectors, row), &mut features);
            Some([
                features[at],
                std::array::from_fn(|i| features.iter().map(|each| each[i]).sum::<f32>() / features.len() as f32),
            ])
        });
        found.into_iter().next()?
    }

    pub(crate) fn blend_for(&self, ask: &Ask<'_>) -> Blend {
        if ask.ranking.unwrap_or(self.known.settings.method) == Ranking::Fixed {
            Blend::default()
        } else {
            self.blend.clone()
        }
    }

    pub(crate) fn sources<'a>(&'a self, ask: &Ask<'a>) -> &'a [Source] {
        match (ask.sources, ask.ranking.unwrap_or(self.known.settings.method)) {
            (Some(alone @ [_]), _) => alone,
            (_, Ranking::Als) => &[Source::Als],
            (sources, _) => sources.unwrap_or(&self.known.settings.sources),
        }
    }

    /// Calls `work` for each person, with their candidates on the desk.
    fn each<T: Default>(
        &self,
        (people, vectors): Group<'_>,
        ask: &Ask<'_>,
        mut work: impl FnMut(&mut Desk, &Brief<'_>, usize, &[u32]) -> T,
    ) -> Vec<T> {
        let Ok(category) = self.category(ask) else { return people.iter().map(|_| T::default()).collect() };
        let (sources, settings) = (self.sources(ask), &self.known.settings);
        let (is_alone, is_varied) =
            (sources.len() == 1, settings.max_per_category.is_some() || settings.categories_in_turn);
        let count = ask.count.min(if sources == [Source::Frequent] { settings.frequent.top } else { self.len() });
        let whole_list = count * if is_varied { 4 } else { 1 };
        let depth = |source: Source| match CANDIDATES.get(source as usize).filter(|_| !is_alone) {
            Some(usual) => usual * count.max(100) / 100 * if is_varied { 2 } else { 1 },
            None => whole_list,
        };
        // In the list of a frequent visitor, what they have seen is the point.
        let barred = |person: &Person| match sources {
            [Source::Frequent] if person.frequent.is_some() => {
                person.disliked().chain(ask.skip.iter().copied()).collect()
            }
            _ => person.barred(ask.now).chain(ask.skip.iter().copied()).collect(),
        };
        let barred: Vec<Vec<u32>> = people.iter().map(barred).collect();
        let has_taste = |row: &u32| sources.contains(&Source::Als) && vectors.norm(*row as usize) > 0.0;
        let rows: Vec<u32> = (0..people.len() as u32).filter(has_taste).collect();
        let als = match category {
            None => self.stock.catalog.top(vectors, &rows, |row| &barred[row], depth(Source::Als)),
            Some(category) => self.best_in(category, vectors, &rows),
        };
        let needs_neighbours =
            !is_alone || matches!(sources[0], Source::Similar | Source::Together | Source::Content | Source::Category);

        let mut one = |desk: &mut Desk, row: usize, person: &Person| {
            let latest = if needs_neighbours { Brief::latest(self, person) } else { Vec::new() };
            let brief = Brief { ranker: self, person, latest, category, count, now: ask.now };
            let als = rows.binary_search(&(row as u32)).map_or(Row::default(), |at| als.row(at));
            desk.bar(barred[row].iter().copied());
            desk.look_around(&brief);
            let mut followers = Vec::new();
            if let Some(touched) = person.touched.filter(|_| !is_alone || sources[0] == Source::Als) {
                let eligible = self.neighbours(touched).filter(|(item, ..)| desk.admits(&brief, *item));
                eligible.take(FOLLOWERS).for_each(|(item, _, source)| followers.push((item, source)));
            }
            if !is_alone && brief.latest.is_empty() {
                // Nothing is known of their taste, so there is nothing to rank by.
                desk.is_first_come = true;
                for source in
                    [Source::Segment, Source::Hot, Source::New].into_iter().filter(|source| sources.contains(source))
                {
                    let most = if source == Source::New { depth(source) } else { whole_list };
                    desk.consult(&brief, source, most, als, true);
                }
                desk.is_first_come = false;
            } else {
                sources.iter().for_each(|&source| desk.consult(&brief, source, depth(source), als, is_alone));
            }
            followers.iter().for_each(|&(item, source)| desk.offer(&brief, source, 1, [(item, 0.0)].into_iter()));
            let made = work(desk, &brief, row, &Vec::from_iter(followers.iter().map(|(item, _)| *item)));
            desk.clear();
            made
        };
        self.at_desk(|desk| people.iter().enumerate().map(|(row, person)| one(desk, row, person)).collect())
    }

    /// Fails if no item has the category that is asked for.
    fn category(&self, ask: &Ask<'_>) -> Result<Option<u32>, ()> {
        ask.category.map(|name| self.stock.category(name).ok_or(())).transpose()
    }

    /// A category's trained items for each of `rows`, best first.
    fn best_in(&self, category: u32, vectors: &Factors, rows: &[u32]) -> Csr {
        let (fold_in, members) = (&self.known.fold_in, &self.trends.hot_by_category[category as usize]);
        let members: Vec<u32> = members.iter().copied().filter(|&item| self.known.is_modelled(item)).collect();
        let mut scores = vec![0.0; members.len()];
        Csr::from_rows(rows.iter().map(|&row| {
            fold_in.fixed().scores(fold_in.params().isa, &members, (vectors, row as usize), &mut scores);
            let mut scored: Vec<Scored> =
                scores.iter().zip(&members).map(|(&score, &item)| Scored::new(score, item)).collect();
            keep_best(&mut scored, usize::MAX);
            scored.into_iter().map(|best| (best.item(), best.score()))
        }))
    }

    fn at_desk<T>(&self, work: impl FnOnce(&mut Desk) -> T) -> T {
        thread_local!(static DESK: RefCell<Option<Desk>> = const { RefCell::new(None) });
        let (items, categories) = (self.len(), self.categories().len());
        let mut desk = DESK
            .take()
            .filter(|desk| desk.fits(items, categories))
            .unwrap_or_else(|| Desk::new(items + items / 16, categories + 64));
        let result = work(&mut desk);
        desk.clear();
        DESK.set(Some(desk));
        result
    }

    /// An item's neighbours, best first. One may come twice.
    fn neighbours(&self, item: u32) -> impl Iterator<Item = (u32, f32, Source)> {
        let mut tables = [(&self.known.similar, Source::Similar), (&*self.stock.alike, Source::Content)];
        if self.known.settings.method != Ranking::Als
            && self.known.stats.get(item as usize).is_none_or(|stats| stats.fans < FEW_FANS)
        {
            tables.reverse();
        }
        tables.into_iter().flat_map(move |(table, source)| {
            row_of(table, item).iter().map(move |(other, cosine)| (other, cosine, source))
        })
    }

    /// The first eligible ones of `items`, each once.
    fn first_of(&self, person: &Person, ask: &Ask<'_>, items: impl Iterator<Item = (u32, f32, Source)>) -> Vec<Pick> {
        let Ok(category) = self.category(ask) else { return Vec::new() };
        let brief = Brief { ranker: self, person, latest: Vec::new(), category, count: ask.count, now: ask.now };
        self.at_desk(|desk| {
            desk.bar(person.barred(ask.now).chain(ask.skip.iter().copied()));
            let is_next = |&(item, ..): &(u32, f32, Source)| {
                let is_eligible = desk.admits(&brief, item);
                desk.bar(std::iter::once(item));
                is_eligible
            };
            items.filter(is_next).take(ask.count).map(|(item, score, source)| Pick { item, source, score }).collect()
        })
    }

    /// The items most like one: by factors, or by content if few have touched it.
    pub fn similar(&self, item: u32, ask: &Ask<'_>) -> Vec<Pick> {
        self.similar_for(&Person::default(), item, ask)
    }

    /// The same, less what someone has seen.
    pub fn similar_for(&self, person: &Person, item: u32, ask: &Ask<'_>) -> Vec<Pick> {
        self.first_of(person, ask, self.neighbours(item))
    }

    /// The new items, the newest first.
    pub fn newest(&self, ask: &Ask<'_>) -> Vec<Pick> {
        self.first_of(&Person::default(), ask, self.trends.new.iter().map(|&item| (item, 0.0, Source::New)))
    }
}
