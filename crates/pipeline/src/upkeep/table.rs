//! A table of lists, read on all threads. Its rows may come in any order.

use std::ops::Range;

use rayon::prelude::*;
use recoflow_data::read::{Kind, Origin, Reject, Role, Rows, Share, Source, Table, Wanted};
use recoflow_data::{Error, Ids, Interner, MAX_ID_BYTES, Progress, Result, Spelled};

const RANK: Role = Role::new("rank", Kind::Number, &["rank position"]);
const SCORE: Role = Role::new("score", Kind::Number, &["score prediction rating"]);

/// Lists that are settled and sent together.
const GROUP_STRETCHES: usize = 1024;

pub(super) struct Lists {
    pub items: Ids,
    /// Each item's place in the order that breaks ties.
    ties: Vec<u32>,
    blocks: Vec<Block>,
    /// In the hash order of their subjects.
    stretches: Vec<Stretch>,
}

/// Some rows of the table, cut into stretches with one subject each. Most tables have one stretch for each list.
#[derive(Default)]
struct Block {
    subjects: Ids,
    /// Of each stretch, its rows and their length as JSON.
    sizes: Vec<(Range<u32>, u32)>,
    items: Vec<u32>,
    /// Lower is better.
    orders: Vec<f32>,
}

#[derive(Clone, Copy)]
pub(super) struct Stretch {
    hash: u64,
    block: u32,
    index: u32,
}

impl Block {
    fn read(rows: &Rows, by_rank: bool, known: &mut Interner) -> Result<Block> {
        if let Some(Reject { line, reason }) = rows.rejects.first() {
            return Err(Error::Data(format!("line {line}: {reason}")));
        }
        let wrong = |row, what: &str| Error::Data(format!("line {}: {what}", rows.line(row)));
        let [subjects, items] = [0, 1].map(|column| rows.columns[column].spans().unwrap_or_default());
        let (items_room, orders_room) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        let (mut block, mut start) = (Block { items: items_room, orders: orders_room, ..Block::default() }, 0);
        for stretch in subjects.chunk_by(|a, b| rows.text[a.range()] == rows.text[b.range()]) {
            let (range, mut bytes) = (start..start + stretch.len(), 0);
            for row in range.clone() {
                let Ok(Some(order)) = rows.number(2, row, None) else {
                    return Err(wrong(row, "it has no `rank` or `score` that is a number"));
                };
                if [stretch[0], items[row]].iter().any(|id| !(1..=MAX_ID_BYTES).contains(&id.range().len())) {
                    return Err(wrong(row, "an id is empty, or too long"));
                }
                bytes += items[row].range().len() as u32 + 3;
                block.items.push(known.number(Spelled::new(&rows.text, items[row].range())));
                block.orders.push(if by_rank { order as f32 } else { -order as f32 });
            }
            block.subjects.push(rows.str(0, start));
            block.sizes.push((range.start as u32..range.end as u32, bytes));
            start = range.end;
        }
        Ok(block)
    }
}

impl Lists {
    pub fn read(path: &str, [subject, item]: [Role; 2], progress: &Progress) -> Result<Lists> {
        let (source, mut all_items, mut blocks) = (Source::at([path]), Interner::default(), Vec::new());
        let origins = Origin::all(&source)?;
        progress.begin("read", origins.iter().map(Origin::size).sum());
        for origin in &origins {
            // Beside ranks, scores need not be decoded.
            let open =
                |order| Table::open(&source, origin, &Wanted::new(&source, &[subject, item, order])?, Share::WHOLE);
            let (table, by_rank) = match open(RANK.required()) {
                Ok(table) => (table, true),
                Err(_) => (open(SCORE)?, false),
            };
            let read_some = |_: rayon::BroadcastContext<'_>| {
                let (mut known, mut blocks) = (Interner::default(), Vec::new());
                while let Some(rows) = table.next()? {
                    blocks.push(Block::read(&rows, by_rank, &mut known).map_err(|e| e.within(table.name()))?);
                    progress.advance(rows.bytes)?;
                }
                Ok((known.into_ids(), blocks))
            };
            for (own_items, mut some) in rayon::broadcast(read_some).into_iter().collect::<Result<Vec<_>>>()? {
                let numbers = Vec::from_iter(
                    own_items.iter().map(|id| all_items.number(Spelled::new(id.as_bytes(), 0..id.len()))),
                );
                if !numbers.iter().copied().eq(0..numbers.len() as u32) {
                    some.par_iter_mut()
                        .for_each(|block| block.items.iter_mut().for_each(|item| *item = numbers[*item as usize]));
                }
                blocks.append(&mut some);
            }
        }
        let items = all_items.into_ids();
        let mut ties = vec![0; items.len()];
        items.tie_order().into_iter().zip(0..).for_each(|(item, place)| ties[item as usize] = place);
        let mut lists = Lists { items, ties, blocks, stretches: Vec::new() };
        let each = lists.blocks.par_iter().enumerate().flat_map_iter(|(block, Block { subjects, .. })| {
            (0..subjects.len()).map(move |i| Stretch { hash: subjects.hash(i), block: block as u32, index: i as u32 })
        });
        let mut stretches: Vec<Stretch> = each.collect();
        stretches.par_sort_by(|a, b| a.hash.cmp(&b.hash).then_with(|| lists.subject(a).cmp(lists.subject(b))));
        lists.stretches = stretches;
        Ok(lists)
    }

    fn subject(&self, stretch: &Stretch) -> &str {
        self.blocks[stretch.block as usize].subjects.get(stretch.index as usize)
    }

    /// The stretches of each list.
    fn split<'a>(&'a self, stretches: &'a [Stretch]) -> impl Iterator<Item = &'a [Stretch]> {
        stretches.chunk_by(|a, b| a.hash == b.hash && self.subject(a) == self.subject(b))
    }

    /// The length of each list's id, and about that of its JSON.
    pub fn sizes(&self) -> impl Iterator<Item = (usize, usize)> {
        let bytes = |part: &Stretch| self.blocks[part.block as usize].sizes[part.index as usize].1 as usize;
        self.split(&self.stretches).map(move |parts| (self.subject(&parts[0]).len(), parts.iter().map(bytes).sum()))
    }

    /// All the lists, in groups for [`Settler::settle`].
    pub fn groups(&self) -> Vec<&[Stretch]> {
        let (mut groups, mut rest) = (Vec::new(), &self.stretches[..]);
        while !rest.is_empty() {
            let end = (GROUP_STRETCHES..rest.len()).find(|&i| rest[i].hash != rest[i - 1].hash).unwrap_or(rest.len());
            groups.extend(rest.split_off(..end));
        }
        groups
    }

    pub fn settler(&self) -> Settler<'_> {
        Settler { lists: self, tallies: vec![(0, 0); self.items.len()], count: 0, top: 0 }
    }
}

/// One thread's putting of lists in order, and what it has counted in them.
pub(super) struct Settler<'a> {
    lists: &'a Lists,
    /// Of each item, its sum of 1 ÷ rank, and the last list that it was in.
    tallies: Vec<(u64, u64)>,
    pub count: u64,
    pub top: usize,
}

impl Settler<'_> {
    /// Passes each list of a group to `each`, best first. An item that a list names twice keeps its better place.
    pub fn settle(&mut self, group: &[Stretch], mut each: impl FnMut(&str, &[u32])) {
        let (lists, mut entries, mut list) = (self.lists, Vec::new(), Vec::new());
        let rows = |part: &Stretch| {
            let block = &lists.blocks[part.block as usize];
            let Range { start, end } = block.sizes[part.index as usize].0;
            (&block.orders[start as usize..end as usize], &block.items[start as usize..end as usize])
        };
        for parts in lists.split(group) {
            list.clear();
            match (parts.len(), rows(&parts[0])) {
                (1, (orders, items)) if orders.is_sorted_by(|a, b| a < b) => list.extend_from_slice(items),
                _ => {
                    entries.extend(parts.iter().map(rows).flat_map(|(orders, items)| orders.iter().zip(items)));
                    let tie = |item: &u32| lists.ties[*item as usize];
                    entries.sort_unstable_by(|a, b| a.0.total_cmp(b.0).then_with(|| tie(a.1).cmp(&tie(b.1))));
                    list.extend(entries.drain(..).map(|(_, item)| item));
                }
            }
            let mut rank = 0;
            self.count += 1;
            list.retain(|&item| {
                let (merit, last_in) = &mut self.tallies[item as usize];
                let is_new = std::mem::replace(last_in, self.count) != self.count;
                if is_new {
                    rank += 1;
                    *merit += u64::from(u32::MAX / rank);
                }
                is_new
            });
            self.top = self.top.max(list.len());
            each(lists.subject(&parts[0]), &list);
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.tallies.iter_mut().zip(other.tallies).for_each(|(own, other)| own.0 += other.0);
        Settler { count: self.count + other.count, top: self.top.max(other.top), ..self }
    }

    /// The items by their sum of 1 ÷ rank over all lists.
    pub fn most_listed(&self, top: usize) -> Vec<String> {
        let mut items = Vec::from_iter(0..self.tallies.len());
        items.sort_unstable_by_key(|&item| (std::cmp::Reverse(self.tallies[item].0), self.lists.ties[item]));
        items.iter().take(top).map(|&item| self.lists.items.get(item).to_owned()).collect()
    }
}
