//! A table of lists, read on all threads. Its rows may come in any order.

use std::ops::Range;

use rayon::prelude::*;
use recoflow_data::read::{Cells, Kind, Origin, Reject, Role, Rows, Share, Source, Span, Table, Wanted};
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
    extents: Vec<Extent>,
    items: Vec<u32>,
    /// Of each row; lower is better. Empty if every stretch counts up by one, as ranks mostly do.
    orders: Vec<f32>,
}

struct Extent {
    rows: Range<u32>,
    first_order: f32,
    /// Its length as JSON.
    bytes: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Stretch {
    hash: u64,
    block: u32,
    index: u32,
}

/// Short cells are compared as words, which is several times faster than a call to compare bytes.
#[inline(always)]
fn is_same(text: &[u8], a: Span, b: Span) -> bool {
    let word = |span: Span| text[span.start as usize..].first_chunk().map(|eight| u64::from_le_bytes(*eight));
    match (a.range().len(), word(a), word(b)) {
        _ if a.range() == b.range() => true,
        (length @ 1..=8, Some(x), Some(y)) => length == b.range().len() && (x ^ y) << (64 - 8 * length) == 0,
        _ => text[a.range()] == text[b.range()],
    }
}

impl Block {
    fn read(rows: &Rows, by_rank: bool, known: &mut Interner) -> Result<Block> {
        if let Some(Reject { line, reason }) = rows.rejects.first() {
            return Err(Error::Data(format!("line {line}: {reason}")));
        }
        let wrong = |row, what: &str| Error::Data(format!("line {}: {what}", rows.line(row)));
        let [subjects, items] = [0, 1].map(|column| rows.columns[column].spans().unwrap_or_default());
        let order = |number: f64| if by_rank { number as f32 } else { -number as f32 };
        let each = |row| match rows.number(2, row, None) {
            Ok(Some(number)) => Ok(order(number)),
            _ => Err(wrong(row, "it has no `rank` or `score` that is a number")),
        };
        let orders: Vec<f32> = match &rows.columns[2] {
            Cells::Ints(all) if !all.contains(&Cells::NULL) => all.iter().map(|&whole| order(whole as f64)).collect(),
            _ => (0..rows.len()).map(each).collect::<Result<_>>()?,
        };
        let mut block = Block::default();
        let is_wrong = |id: &Span| !(1..=MAX_ID_BYTES as u32).contains(&(id.end - id.start));
        let wrongs = || subjects.iter().zip(items).map(|(subject, item)| is_wrong(subject) | is_wrong(item));
        // Without an early exit, the first pass is in vector instructions.
        if wrongs().fold(false, |any, is_wrong| any | is_wrong) {
            let row = wrongs().position(|is_wrong| is_wrong).unwrap_or(0);
            return Err(wrong(row, "an id is empty, or too long"));
        }
        block.items = items.iter().map(|item| known.number(Spelled::new(&rows.text, item.range()))).collect();
        let (mut start, mut counts_up) = (0, true);
        for stretch in subjects.chunk_by(|a, b| is_same(&rows.text, *a, *b)) {
            let (end, first_order) = (start + stretch.len(), orders[start]);
            let bytes = items[start..end].iter().map(|item| item.end - item.start + 3).sum();
            counts_up &= orders[start..end].windows(2).fold(true, |all, pair| all & (pair[1] - pair[0] == 1.0));
            block.subjects.push(rows.str(0, start));
            block.extents.push(Extent { rows: start as u32..end as u32, first_order, bytes });
            start = end;
        }
        Ok(if counts_up { block } else { Block { orders, ..block } })
    }

    /// A stretch's items, and their orders.
    fn rows(&self, index: u32) -> (&[u32], impl Iterator<Item = f32>) {
        let Extent { rows, first_order, .. } = &self.extents[index as usize];
        let rows = rows.start as usize..rows.end as usize;
        let order = move |(i, row): (usize, usize)| self.orders.get(row).copied().unwrap_or(first_order + i as f32);
        (&self.items[rows.clone()], rows.enumerate().map(order))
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
        let bytes = |part: &Stretch| self.blocks[part.block as usize].extents[part.index as usize].bytes as usize;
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
        let rows = |part: &Stretch| lists.blocks[part.block as usize].rows(part.index);
        for parts in lists.split(group) {
            list.clear();
            let (items, orders) = rows(&parts[0]);
            let counts_up = lists.blocks[parts[0].block as usize].orders.is_empty();
            match parts.len() == 1 && (counts_up || orders.is_sorted_by(|a, b| a < b)) {
                true => list.extend_from_slice(items),
                false => {
                    entries.extend(parts.iter().map(rows).flat_map(|(items, orders)| orders.zip(items)));
                    let tie = |item: &u32| lists.ties[*item as usize];
                    entries.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| tie(a.1).cmp(&tie(b.1))));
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
