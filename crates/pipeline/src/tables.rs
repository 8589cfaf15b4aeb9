//! The small tables that commands take beside their main input.

use recoflow_data::log::roles::{ITEM, USER};
use recoflow_data::read::{Role, Source, Wanted, for_each_block};

use crate::Result;

/// The ids in a table's `user`, `item` or `id` column, or in a file with one on each line.
pub(crate) fn read_ids(path: &str, role: &str) -> Result<Vec<String>> {
    const ROLES: [Role; 2] = [
        Role { usual: &[USER.usual[0], USER.usual[1], "id users"], ..USER },
        Role { usual: &[ITEM.usual[0], ITEM.usual[1], "id items"], ..ITEM },
    ];
    let (source, is_item, mut ids) = (Source::at([path]), role == "item", Vec::new());
    let mut wanted = Wanted::new(&source, &[ROLES[usize::from(is_item)]])?;
    wanted.layout = if is_item { &["item"] } else { &["user"] };
    for_each_block(&source, &wanted, |_, rows| {
        ids.extend((0..rows.len()).map(|row| rows.str(0, row)).filter(|id| !id.is_empty()).map(str::to_owned));
        Ok(())
    })?;
    Ok(ids)
}
