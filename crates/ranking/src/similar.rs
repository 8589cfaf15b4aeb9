//! Items that are alike by the cosine of their factors.

use std::ops::Range;

use recoflow_als::{Catalog, Csr, Peers};

use crate::neighbours::tables;
use crate::{Knowledge, Result};

/// An item has this many, or as many as the published lists of similar items if those are longer.
const NEIGHBOURS: usize = 20;

/// Each item's neighbours among those on offer. The row of an item that is not `wanted` is empty.
pub(crate) fn similar(peers: &impl Peers, known: &Knowledge, wanted: &[bool]) -> Result<Csr> {
    let (subjects, unit) = (&known.subjects, known.fold_in.fixed().normalized());
    // A zero vector has no direction, and so is like nothing.
    let has_direction = |item: &u32| known.inverse_norms[*item as usize] > 0.0;
    let is_offered = |item: &u32| subjects.items[*item as usize].as_ref().is_none_or(|item| item.is_offered(known.now));
    let listed = subjects.ids.tie_order().into_iter().filter(has_direction).filter(is_offered);
    let catalog = Catalog::new(known.fold_in.params().isa, &unit, listed.collect());

    let itself: Vec<u32> = (0..unit.len() as u32).collect();
    let is_asked = |item: &u32| wanted[*item as usize] && has_direction(item);
    let rows = |(): &mut (), items: Range<usize>| {
        let asked: Vec<u32> = itself[items.clone()].iter().copied().filter(is_asked).collect();
        let found = catalog.top(&unit, &asked, |item| &itself[item..=item], subjects.similar.max(NEIGHBOURS));
        let mut found = found.iter();
        let row = |item| is_asked(item).then(|| found.next()).flatten().unwrap_or_default().iter();
        [Csr::from_rows(itself[items].iter().map(row))]
    };
    let [table] = tables(peers, unit.len(), || (), rows)?;
    Ok(table)
}
