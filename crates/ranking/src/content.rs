//! Items that are alike by their categories, tags and text: cosines of TF-IDF vectors, through an inverted index.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use rayon::prelude::*;
use recoflow_als::scored::{Scored, keep_best, push_best};
use recoflow_als::{Csr, Peers};
use recoflow_data::catalog::Item;

use crate::Result;
use crate::neighbours::tables;
use crate::sums::{Sums, TINY};

pub(crate) const NEIGHBOURS: usize = 30;

/// The most telling terms of an item that are kept, and the characters of a text that are read.
const TERMS: usize = 32;
const CHARACTERS: usize = 4000;

/// A common term leads to this many of its items. They are the ones that follow the item at hand, so that every item
/// is some other's neighbour.
const POSTINGS: usize = 96;

/// Chinese, Japanese, Korean and Thai, whose words are not parted by spaces or carry their endings with them.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0E00}'..='\u{0E7F}' | '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7AF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{323AF}')
}

/// Words in lower case; of an unspaced script, each character and each two neighbours, with the weight beside them.
fn words(text: &str, mut visit: impl FnMut(&[char], f32)) {
    let letters: Vec<char> = text.chars().take(CHARACTERS).flat_map(char::to_lowercase).collect();
    let class = |c: char| (is_unspaced(c), c.is_alphanumeric());
    for run in letters.chunk_by(|&a, &b| class(a) == class(b)) {
        match class(run[0]) {
            (true, _) => {
                run.chunks(1).for_each(|character| visit(character, 0.4));
                run.windows(2).for_each(|pair| visit(pair, 1.0));
            }
            (false, true) if run.len() > 1 => visit(run, 1.0),
            _ => {}
        }
    }
}

/// The hashes of an item's terms, and how much each weighs in it.
fn terms(item: &Item) -> Vec<(u64, f32)> {
    let (hasher, mut terms) = (FixedState::default(), Vec::new());
    let labels = [
        (0, &item.categories[..], 2.0),
        (1, &item.tags[..], 1.5),
        (2, std::slice::from_ref(&item.parent_category), 0.7),
    ];
    for (kind, names, weight) in labels {
        terms.extend(
            names
                .iter()
                .filter(|name| !name.is_empty())
                .map(|name| (hasher.hash_one((kind, name.to_lowercase())), weight)),
        );
    }
    for (text, times) in [(&item.title, 1.0), (&item.text, 0.4)] {
        words(text, |word, weight| terms.push((hasher.hash_one(word), weight * times)));
    }
    // In order of first use, since the hashes differ between hosts.
    let (mut places, mut merged) = (HashMap::default(), Vec::<(u64, f32)>::new());
    for (term, weight) in terms {
        let place = *places.entry(term).or_insert(merged.len());
        if place == merged.len() { merged.push((term, weight * weight)) } else { merged[place].1 += weight * weight }
    }
    merged.into_iter().map(|(term, squares)| (term, squares.sqrt())).collect()
}

pub(crate) struct Index {
    /// Each item's terms, as a vector of length one, and each term's items.
    vectors: Csr,
    postings: Csr,
}

impl Index {
    pub fn new(items: &[Option<Arc<Item>>]) -> Index {
        let terms: Vec<_> = items.par_iter().map(|item| item.as_deref().map(terms).unwrap_or_default()).collect();
        let mut known = HashMap::<u64, (u32, u32)>::default();
        for (term, _) in terms.iter().flatten() {
            let next = known.len() as u32;
            known.entry(*term).or_insert((next, 0)).1 += 1;
        }
        let (mut vectors, mut scored) = (Csr::default(), Vec::new());
        for terms in &terms {
            let shared = terms.iter().map(|(term, weight)| (known[term], weight)).filter(|((_, count), _)| *count > 1);
            let rarity = |count: u32| libm::logf(1.0 + items.len() as f32 / count as f32);
            scored.extend(shared.map(|((term, count), weight)| Scored::new(weight * rarity(count), term)));
            push_best(&mut vectors, &mut scored, TERMS);
            let entries = vectors.offsets()[vectors.rows() - 1]..;
            let weights = &mut vectors.values_mut()[entries];
            let length = weights.iter().map(|weight| weight * weight).sum::<f32>().sqrt();
            weights.iter_mut().for_each(|weight| *weight /= length);
        }
        Index { postings: vectors.transpose(known.len(), 0), vectors }
    }

    /// The neighbours of some items.
    pub fn rows(&self, sums: &mut Sums<1>, items: impl Iterator<Item = usize>) -> Csr {
        let (mut table, mut scored) = (Csr::default(), Vec::new());
        for item in items {
            let own = self.vectors.row(item);
            for (term, weight) in own.iter() {
                let others = self.postings.row(term as usize);
                let next = others.columns.partition_point(|&other| other as usize <= item);
                let places = (next..others.len()).chain(0..next - 1).take(POSTINGS);
                sums.add(places.map(|at| (others.columns[at], [(weight * others.values[at]).max(TINY)])));
            }
            // The sums lack the common terms that did not lead to an item, so the best get their exact cosines.
            scored.extend(sums.iter().map(|(other, [sum])| Scored::new(*sum, other)));
            keep_best(&mut scored, 2 * NEIGHBOURS);
            for best in &mut scored {
                let theirs = self.vectors.row(best.item() as usize);
                let product = |(term, weight): (u32, f32)| {
                    theirs.iter().find(|(other, _)| *other == term).map_or(0.0, |(_, theirs)| weight * theirs)
                };
                *best = Scored::new(own.iter().map(product).sum(), best.item());
            }
            push_best(&mut table, &mut scored, NEIGHBOURS);
            sums.clear();
        }
        table
    }
}

/// Each item's neighbours by content.
pub fn alike(peers: &impl Peers, items: &[Option<Arc<Item>>]) -> Result<Csr> {
    let index = Index::new(items);
    let [table] = tables(peers, items.len(), || Sums::new(items.len()), |sums, rows| [index.rows(sums, rows)])?;
    Ok(table)
}
