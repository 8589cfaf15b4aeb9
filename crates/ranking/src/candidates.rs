//! The one rule of what may be listed, and the candidates that each source puts forward under it.

use recoflow_als::scored::{Scored, keep_best};
use recoflow_als::{Csr, Row};

use crate::brief::{Brief, CLOSE_DEPTH};
use crate::neighbours::row_of;
use crate::sums::{Sums, TINY};
use crate::{Source, Visit, segments};

/// Neighbours of the item that was just touched which join the candidates.
pub(crate) const FOLLOWERS: usize = 5;

const FREE: u32 = u32::MAX;
const BARRED: u32 = u32::MAX - 1;

/// The sums of [`Desk::near`].
pub(crate) mod near {
    /// By co-occurrence lately: the sum of cosines, and of their cubes, which one close neighbour can dominate.
    pub const LATELY: usize = 0;
    pub const LATELY_CUBED: usize = 1;
    pub const EVER: usize = 2;
    pub const EVER_CUBED: usize = 3;
}

#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub item: u32,
    /// The source that ranked it highest, that rank, and its score there.
    pub source: Source,
    rank: u32,
    pub score: f32,
}

/// One thread's space for making a list. It is as large as the catalogue, and is left clean after each.
pub(crate) struct Desk {
    /// For each item: free, barred, or its place among the candidates.
    marks: Vec<u32>,
    barred: Vec<u32>,
    pub candidates: Vec<Candidate>,
    /// An item is credited to the first source that puts it forward, and not to the one that ranks it highest.
    pub is_first_come: bool,
    pub near: Sums<4>,
    pub similar: Sums<1>,
    pub alike: Sums<1>,
    /// The share of their latest items that is in each category.
    pub tastes: Sums<1>,
    pub scored: Vec<Scored>,
}

impl Desk {
    pub fn new(items: usize, categories: usize) -> Desk {
        let (barred, candidates, scored) = Default::default();
        let (near, similar, alike, tastes) =
            (Sums::new(items), Sums::new(items), Sums::new(items), Sums::new(categories));
        Desk {
            marks: vec![FREE; items],
            barred,
            candidates,
            is_first_come: false,
            near,
            similar,
            alike,
            tastes,
            scored,
        }
    }

    pub fn fits(&self, items: usize, categories: usize) -> bool {
        self.marks.len() >= items && self.tastes.values.len() >= categories
    }

    pub fn bar(&mut self, items: impl Iterator<Item = u32>) {
        for item in items {
            if let Some(mark) = self.marks.get_mut(item as usize) {
                *mark = BARRED;
                self.barred.push(item);
            }
        }
    }

    pub fn clear(&mut self) {
        let marked = self.barred.drain(..).chain(self.candidates.drain(..).map(|candidate| candidate.item));
        marked.for_each(|item| self.marks[item as usize] = FREE);
        self.near.clear();
        [&mut self.similar, &mut self.alike, &mut self.tastes].into_iter().for_each(Sums::clear);
    }

    /// The rule of eligibility: not seen, disliked, hidden or shown; offered now; and in the category, if there is one.
    #[inline(always)]
    pub fn admits(&self, brief: &Brief<'_>, item: u32) -> bool {
        let stock = &brief.ranker.stock;
        self.marks[item as usize] != BARRED
            && stock.is_offered(item, brief.now)
            && brief.category.is_none_or(|category| stock.categories_of(item).contains(&category))
    }

    /// Puts forward the first `most` eligible ones of a source's items, which come best first.
    pub fn offer(&mut self, brief: &Brief<'_>, source: Source, most: usize, items: impl Iterator<Item = (u32, f32)>) {
        let mut rank = 0;
        for (item, score) in items {
            if rank as usize == most {
                break;
            } else if !self.admits(brief, item) {
                continue;
            }
            let (mark, new) = (&mut self.marks[item as usize], Candidate { item, source, rank, score });
            if *mark == FREE {
                *mark = self.candidates.len() as u32;
                self.candidates.push(new);
            } else if !self.is_first_come && rank < self.candidates[*mark as usize].rank {
                self.candidates[*mark as usize] = new;
            }
            rank += 1;
        }
    }

    /// Makes an item a candidate, eligible or not, and returns its place.
    pub fn force(&mut self, item: u32) -> usize {
        self.candidates.iter().position(|candidate| candidate.item == item).unwrap_or_else(|| {
            self.candidates.push(Candidate { item, source: Source::Hot, rank: 0, score: 0.0 });
            self.candidates.len() - 1
        })
    }

    /// Puts forward the `most` best of the items that `scored` lists.
    fn offer_best(
        &mut self,
        brief: &Brief<'_>,
        source: Source,
        most: usize,
        scored: impl FnOnce(&Desk, &mut Vec<Scored>),
    ) {
        let mut best = std::mem::take(&mut self.scored);
        scored(self, &mut best);
        // Few are barred, so it is cheaper to choose first and then to look at eligibility, unless that leaves too few.
        let spare = most + most / 2 + 8;
        if best.len() > 2 * spare {
            best.select_nth_unstable_by(spare, |a, b| b.cmp(a));
            if best[..spare].iter().filter(|best| self.admits(brief, best.item())).count() >= most {
                best.truncate(spare);
            }
        }
        best.retain(|best| self.admits(brief, best.item()));
        keep_best(&mut best, most);
        self.offer(brief, source, most, best.drain(..).map(|best| (best.item(), best.score())));
        self.scored = best;
    }

    /// Adds up the neighbours of the person's latest items, and their categories.
    pub fn look_around(&mut self, brief: &Brief<'_>) {
        let (known, stock) = (&brief.ranker.known, &brief.ranker.stock);
        let spread = |table: &Csr, sums: &mut Sums<1>, (visit, say): &(Visit, f32)| {
            sums.add(
                row_of(table, visit.item)
                    .iter()
                    .map(|(other, cosine)| (other, [(say * cosine * cosine * cosine).max(TINY)])),
            );
        };
        let rows =
            |&(visit, say): &(Visit, f32)| (known.together.each_ref().map(|table| row_of(table, visit.item)), say);
        let rows: Vec<([Row<'_>; 2], f32)> = brief.latest.iter().map(rows).collect();
        // The rows lie far apart in memory. Touching them all first lets the waits for them overlap.
        let lines = rows
            .iter()
            .flat_map(|(rows, _)| rows)
            .flat_map(|row| (0..row.len()).step_by(16).map(|at| (row.columns[at], row.values[at])));
        std::hint::black_box(lines.fold(0, |mix, (item, cosine)| mix ^ item ^ cosine.to_bits()));
        for ([lately, ever], say) in rows {
            self.near.add(lately.iter().map(|(other, x)| (other, [say * x + TINY, say * x * x * x, 0.0, 0.0])));
            self.near.add(ever.iter().map(|(other, x)| (other, [TINY, 0.0, say * x, say * x * x * x])));
        }
        for latest in brief.latest.iter().take(CLOSE_DEPTH) {
            spread(&known.similar, &mut self.similar, latest);
            spread(&stock.alike, &mut self.alike, latest);
        }
        let total = brief.total_say();
        for (visit, say) in &brief.latest {
            self.tastes
                .add(stock.categories_of(visit.item).iter().map(|&category| (category, [(say / total).max(TINY)])));
        }
    }

    /// Puts forward a source's `most` best. `als` are the person's best items by their factors.
    pub fn consult(&mut self, brief: &Brief<'_>, source: Source, most: usize, als: Row<'_>, is_alone: bool) {
        let (Brief { ranker, person, .. }, trends) = (brief, &brief.ranker.trends);
        let with_heat = |&item: &u32| (item, trends.heat[item as usize]);
        let of = |sums: &Sums<1>, best: &mut Vec<Scored>| {
            best.extend(sums.iter().map(|(item, [sum])| Scored::new(*sum, item)))
        };
        match source {
            Source::Als => self.offer(brief, source, most, als.iter()),
            Source::Similar => self.offer_best(brief, source, most, |desk, best| of(&desk.similar, best)),
            Source::Content => self.offer_best(brief, source, most, |desk, best| of(&desk.alike, best)),
            Source::Together => {
                // Many loose neighbours count, and so does one close one.
                let total = brief.total_say().sqrt();
                let merit = |sums: &[f32; 4]| {
                    (sums[near::LATELY] + 0.3 * sums[near::EVER]) / total
                        + 0.5 * (sums[near::LATELY_CUBED] + 0.5 * sums[near::EVER_CUBED]).sqrt()
                };
                self.offer_best(brief, source, most, |desk, best| {
                    best.extend(desk.near.iter().map(|(item, sums)| Scored::new(merit(sums), item)))
                });
            }
            Source::Hot => {
                self.offer(brief, source, most, brief.hot().iter().map(with_heat));
                if !is_alone {
                    self.offer(brief, source, most / 2, trends.rising.iter().map(with_heat));
                }
            }
            Source::Category => {
                let mut tastes: Vec<Scored> =
                    self.tastes.iter().map(|(category, [share])| Scored::new(*share, category)).collect();
                keep_best(&mut tastes, 3);
                self.offer_best(brief, source, most, |desk, best| {
                    for taste in tastes {
                        let hot = trends.hot_by_category[taste.item() as usize]
                            .iter()
                            .filter(|&&item| desk.admits(brief, item));
                        best.extend(
                            hot.take(most)
                                .zip(2..)
                                .map(|(&item, place)| Scored::new(taste.score() / place as f32, item)),
                        );
                    }
                });
            }
            Source::New => {
                // Each person starts somewhere else, so that all new items get their chance.
                let start = if is_alone {
                    0
                } else {
                    person.visits.iter().fold(0, |mix, visit| mix ^ visit.item as usize) % trends.new.len().max(1)
                };
                let new = trends.new[start..].iter().chain(&trends.new[..start]);
                self.offer(brief, source, most, new.map(|&item| (item, 0.0)));
            }
            Source::Segment => {
                let list = person.segment.as_ref().and_then(|name| trends.segments.get(name));
                let items = list.map(|list| segments::in_turn(list, most, |item| self.admits(brief, item)));
                self.offer(brief, source, most, items.iter().flatten().map(with_heat));
            }
            Source::Frequent => {
                let known = person.frequent.iter().flatten().filter(|&&item| (item as usize) < ranker.len());
                self.offer(brief, source, most, known.map(|&item| (item, 0.0)));
            }
        }
    }
}
