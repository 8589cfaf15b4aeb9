//! The catalogue as it is now: what can be had, and in which categories.

use std::sync::Arc;

use foldhash::HashMap;
use recoflow_als::scored::{Scored, push_best};
use recoflow_als::{Catalog, Csr};
use recoflow_data::catalog::Item;

use crate::Knowledge;
use crate::content::{Index, NEIGHBOURS};
use crate::neighbours::row_of;
use crate::sums::Sums;

/// Items that were added after the knowledge was, and are numbered after its own.
#[derive(Clone, Default)]
pub(crate) struct Latecomers {
    pub first: u32,
    pub ids: Vec<String>,
    numbers: HashMap<String, u32>,
}

impl Latecomers {
    pub fn after(items: usize) -> Latecomers {
        Latecomers { first: items as u32, ..Latecomers::default() }
    }

    pub fn find(&self, id: &str) -> Option<u32> {
        self.numbers.get(id).copied()
    }

    pub fn number(&mut self, id: &str) -> u32 {
        self.find(id).unwrap_or_else(|| {
            let number = self.first + self.ids.len() as u32;
            self.ids.push(id.to_owned());
            self.numbers.insert(id.to_owned(), number);
            number
        })
    }
}

pub(crate) struct Stock {
    pub items: Vec<Option<Arc<Item>>>,
    pub latecomers: Latecomers,
    /// When each item is offered from and until.
    offers: Vec<[i64; 2]>,
    /// As they were first spelled, and by their names in lower case.
    pub category_names: Vec<String>,
    category_numbers: HashMap<String, u32>,
    categories: Csr,
    parents: Vec<Option<u32>>,
    pub alike: Arc<Csr>,
    /// The trained items that have not been withdrawn.
    pub catalog: Catalog,
}

impl Stock {
    /// The knowledge's own catalogue, with `changes` made to it.
    pub fn new(known: &Knowledge, changes: &[(String, Item)]) -> Stock {
        let (mut items, mut latecomers, mut changed) =
            (known.subjects.items.clone(), Latecomers::after(known.len()), Vec::new());
        for (id, item) in changes {
            let number = known.find(id).unwrap_or_else(|| latecomers.number(id)) as usize;
            items.resize(items.len().max(number + 1), None);
            let is_alike = |old: &Item| {
                (&old.title, &old.text, &old.tags, &old.categories)
                    == (&item.title, &item.text, &item.tags, &item.categories)
            };
            changed.extend((!items[number].as_deref().is_some_and(is_alike)).then_some(number));
            items[number] = Some(Arc::new(item.clone()));
        }

        let offer = |(number, item): (usize, &Option<Arc<Item>>)| match item.as_deref() {
            Some(item) if item.available => [item.published.unwrap_or(i64::MIN), item.expires.unwrap_or(i64::MAX)],
            None if known.modelled[number] => [i64::MIN, i64::MAX],
            _ => [i64::MAX, i64::MIN],
        };
        let offers: Vec<[i64; 2]> = items.iter().enumerate().map(offer).collect();
        let (mut category_names, mut category_numbers, mut parent_numbers) =
            (Vec::new(), HashMap::default(), HashMap::default());
        let (mut categories, mut parents) = (Csr::default(), Vec::new());
        for item in &items {
            for name in item.iter().flat_map(|item| &item.categories) {
                let number = *category_numbers.entry(name.trim().to_lowercase()).or_insert(category_names.len() as u32);
                category_names.extend((number as usize == category_names.len()).then(|| name.clone()));
                if !categories.columns()[categories.offsets()[categories.rows()]..].contains(&number) {
                    categories.push(number, 1.0);
                }
            }
            categories.end_row();
            let next = parent_numbers.len() as u32;
            let parent =
                item.as_deref().map(|item| item.parent_category.to_lowercase()).filter(|name| !name.is_empty());
            parents.push(parent.map(|name| *parent_numbers.entry(name).or_insert(next)));
        }

        let mut trained: Vec<u32> = (0..known.len() as u32)
            .filter(|&item| known.modelled[item as usize] && known.now < offers[item as usize][1])
            .collect();
        trained.sort_unstable_by_key(|&item| known.tie(item));
        let catalog = Catalog::new(known.fold_in.params().isa, known.fold_in.fixed(), trained);
        let alike = if changed.is_empty() {
            Arc::clone(&known.subjects.alike)
        } else {
            Arc::new(realigned(&known.subjects.alike, &items, changed))
        };
        Stock { items, latecomers, offers, category_names, category_numbers, categories, parents, alike, catalog }
    }

    /// An item that only the stream has met is offered.
    #[inline(always)]
    pub fn is_offered(&self, item: u32, now: i64) -> bool {
        self.offers.get(item as usize).is_none_or(|&[from, until]| (from <= now) & (now < until))
    }

    /// Whether it is or will be offered, from the time `now` on.
    pub fn has_future(&self, item: u32, now: i64) -> bool {
        self.offers.get(item as usize).is_none_or(|&[_, until]| now < until)
    }

    pub fn item(&self, item: u32) -> Option<&Item> {
        self.items.get(item as usize)?.as_deref()
    }

    pub fn category(&self, name: &str) -> Option<u32> {
        self.category_numbers.get(&name.trim().to_lowercase()).copied()
    }

    #[inline(always)]
    pub fn categories_of(&self, item: u32) -> &[u32] {
        row_of(&self.categories, item).columns
    }

    pub fn parent_of(&self, item: u32) -> Option<u32> {
        *self.parents.get(item as usize)?
    }
}

/// The table of neighbours by content, in which the `changed` items have new ones and are theirs in turn.
fn realigned(old: &Csr, items: &[Option<Arc<Item>>], mut changed: Vec<usize>) -> Csr {
    changed.sort_unstable();
    changed.dedup();
    let new = Index::new(items).rows(&mut Sums::new(items.len()), changed.iter().copied());
    let (back, mut table, mut scored) = (new.transpose(items.len(), 0), Csr::default(), Vec::new());
    for item in 0..items.len() {
        match changed.binary_search(&item) {
            Ok(row) => scored.extend(new.row(row).iter().map(|(other, cosine)| Scored::new(cosine, other))),
            Err(_) => {
                let kept = row_of(old, item as u32)
                    .iter()
                    .filter(|(other, _)| changed.binary_search(&(*other as usize)).is_err());
                let added = back.row(item).iter().map(|(row, cosine)| (changed[row as usize] as u32, cosine));
                scored.extend(kept.chain(added).map(|(other, cosine)| Scored::new(cosine, other)));
            }
        }
        push_best(&mut table, &mut scored, NEIGHBOURS + 10);
    }
    table
}
