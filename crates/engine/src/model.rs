//! A trained model, and its folder. Each worker writes and reads only its own shards, however many wrote them.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;
use recoflow_als::{Csr, Factors, Params, Peers, Row, Shards};
use recoflow_data::read::read_vectors;
use recoflow_data::storage::{Draft, Input, Location, Manifest, Output};
use recoflow_data::write::{self, BATCH, Column, Format, Type};
use recoflow_data::{Ids, Progress, SHARDS};
use serde::{Deserialize, Serialize};

use crate::{Error, Ratings, Result, Team};

pub const MODEL_MANIFEST: &str = "model.json";

/// One worker's share of a model.
pub struct Model {
    pub params: Params,
    /// The ids, and what each user has seen.
    pub ratings: Ratings,
    /// The factors of this worker's users, and of its items.
    pub users: Factors,
    pub items: Factors,
}

/// What `model.json` says, beside the format and the parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelDetails {
    pub settings: Params,
    /// The rows that each shard has in the tables.
    pub user_shards: Vec<usize>,
    pub item_shards: Vec<usize>,
    /// In a checkpoint, what it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// In a checkpoint, the model that training started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_start: Option<Location>,
}

/// A model's contents, borrowed for writing.
#[derive(Clone, Copy)]
pub struct ModelParts<'a> {
    pub params: &'a Params,
    pub ratings: &'a Ratings,
    pub factors: (&'a Factors, &'a Factors),
    /// A checkpoint leaves out what users have seen.
    pub with_seen: bool,
}

impl ModelParts<'_> {
    /// Writes this worker's parts, and returns their names.
    pub fn write(self, team: &Team, draft: &Draft) -> Result<Vec<String>> {
        let ModelParts { ratings, factors: (users, items), .. } = self;
        let (worker, progress, first_item) = (team.index(), &*team.progress, ratings.item_shards.own(team).start);
        let factors = |table: &str, ids: &Ids, first: usize, factors: &Factors| {
            let step = (BATCH / factors.rank()).max(256);
            let schema = [("id", Type::Text), ("factors", Type::FloatList)];
            write::table(
                &draft.part(table, worker, "parquet"),
                Format::Parquet,
                &schema,
                factors.len().div_ceil(step),
                |i, encoder| {
                    let rows = i * step..factors.len().min((i + 1) * step);
                    progress.advance(if self.with_seen { rows.len() as u64 } else { 0 })?;
                    let lists = rows.clone().map(|row| bytemuck::cast_slice(factors.row(row))).collect();
                    encoder.encode(&[
                        Column::Text(ids, rows.map(|row| (first + row) as u32).collect()),
                        Column::Lists(lists),
                    ])
                },
            )
        };
        let seen = || {
            let (matrix, blocks) = (&ratings.matrix, ratings.matrix.blocks(0..ratings.matrix.rows(), BATCH, 1));
            let schema = [("id", Type::Text), ("items", Type::IntList), ("ratings", Type::FloatList)];
            write::table(
                &draft.part("seen/", worker, "parquet"),
                Format::Parquet,
                &schema,
                blocks.len(),
                |i, encoder| {
                    let rows = blocks[i].clone();
                    let items = Column::Lists(rows.clone().map(|row| matrix.row(row).columns).collect());
                    let values =
                        Column::Lists(rows.clone().map(|row| bytemuck::cast_slice(matrix.row(row).values)).collect());
                    encoder.encode(&[Column::Text(&ratings.users, rows.map(|row| row as u32).collect()), items, values])
                },
            )
        };
        // One table waits for the disk while another is encoded.
        let both = || {
            factors("users/", &ratings.users, 0, users)
                .and_then(|()| factors("items/", &ratings.items, first_item, items))
        };
        let (factors, seen) = rayon::join(both, || if self.with_seen { seen() } else { Ok(()) });
        factors.and(seen)?;
        let tables = &["users/", "items/", "seen/"][..2 + usize::from(self.with_seen)];
        Ok(tables.iter().map(|table| draft.name(table, worker, "parquet")).collect())
    }

    pub fn details(self) -> ModelDetails {
        let (user_shards, item_shards) =
            (self.ratings.user_shards.sizes().collect(), self.ratings.item_shards.sizes().collect());
        ModelDetails { settings: self.params.clone(), user_shards, item_shards, input: None, warm_start: None }
    }
}

impl ModelDetails {
    /// Makes a model appear, given the parts of all workers in their order.
    pub fn finish(&self, output: Output, parts: Vec<String>) -> Result<()> {
        Ok(output.finish_folder("model", parts, self)?)
    }

    pub fn read(folder: &Location) -> Result<Option<Manifest<ModelDetails>>> {
        let Some(manifest) = Manifest::<ModelDetails>::read(folder, MODEL_MANIFEST)? else { return Ok(None) };
        let ModelDetails { settings, user_shards, item_shards, .. } = &manifest.details;
        let is_sane =
            |sizes: &Vec<usize>| sizes.len() == SHARDS && sizes.iter().all(|&size| u32::try_from(size).is_ok());
        if settings.validate().is_err() || !is_sane(user_shards) || !is_sane(item_shards) {
            return Err(damaged(folder, MODEL_MANIFEST));
        }
        Ok(Some(manifest))
    }
}

fn damaged(folder: &Location, part: &str) -> Error {
    Error::Failed(format!("the model in {folder} is damaged: {part} does not fit the rest"))
}

impl Model {
    pub fn parts(&self) -> ModelParts<'_> {
        ModelParts {
            params: &self.params,
            ratings: &self.ratings,
            factors: (&self.users, &self.items),
            with_seen: true,
        }
    }

    /// Writes a model that one process holds whole.
    pub fn save(&self, team: &Team, output: Output) -> Result<()> {
        team.progress.begin("write model", (self.users.len() + self.items.len()) as u64);
        let parts = self.parts().write(team, output.draft())?;
        self.parts().details().finish(output, parts)
    }

    /// Reads this worker's share. Without `with_seen`, its users have seen nothing.
    pub fn load(team: &Team, folder: &Location, with_seen: bool) -> Result<Model> {
        let missing = || Error::Failed(format!("{folder} is not a model: it has no {MODEL_MANIFEST}"));
        let manifest = ModelDetails::read(folder)?.ok_or_else(missing)?;
        let ModelDetails { settings: params, user_shards, item_shards, .. } = manifest.details.clone();
        let (user_shards, item_shards) = (Shards::from_sizes(user_shards), Shards::from_sizes(item_shards));
        let progress = &*team.progress;
        let table = |name: &str, shards: &Shards, rows: Range<usize>| {
            let parts = manifest.inputs(folder, name)?;
            // No file of factors is so small, so the manifest cannot make us ask for any amount of memory.
            let fits = (shards.rows() * params.rank) as u64 / 1000 <= parts.iter().map(|part| part.size).sum();
            fits.then(|| read_factors(progress, &parts, rows, params.rank))
                .transpose()?
                .flatten()
                .ok_or_else(|| damaged(folder, name))
        };
        let (own_users, own_items) = (user_shards.own(team), item_shards.own(team));
        let ((users, items), seen) = rayon::join(
            || {
                rayon::join(
                    || table("users/", &user_shards, own_users.clone()),
                    || table("items/", &item_shards, own_items),
                )
            },
            || with_seen.then(|| read_seen(progress, &manifest.inputs(folder, "seen/")?, own_users.clone())),
        );
        let ((user_ids, users), (mut item_ids, items)) = (users?, items?);
        if team.count() > 1 {
            item_ids = Ids::from_bytes(&team.gather(item_ids.to_bytes())?.concat());
        }
        let matrix = seen.unwrap_or_else(|| Ok(Csr::from_rows((0..users.len()).map(|_| []))))?;
        let is_known = |items: &[u32]| items.iter().fold(true, |all, &item| all & ((item as usize) < item_ids.len()));
        if matrix.rows() != users.len() || !matrix.columns().par_chunks(1 << 16).all(is_known) {
            return Err(damaged(folder, "seen/"));
        }
        Ok(Model {
            params,
            ratings: Ratings { users: user_ids, items: item_ids, matrix, user_shards, item_shards },
            users,
            items,
        })
    }

    /// The factors of all workers' items.
    pub fn all_items<'a>(team: &Team, own: &'a Factors, shards: &Shards) -> Result<Cow<'a, Factors>> {
        if team.count() == 1 {
            return Ok(Cow::Borrowed(own));
        }
        let (mut all, rank) = (Factors::zeros(shards.rows(), own.rank()), own.rank());
        let owned: Vec<Range<usize>> = (0..team.count()).map(|peer| shards.rows_of(peer, team.count())).collect();
        let step = (BATCH / rank).max(1);
        for done in (0..owned.iter().map(Range::len).max().unwrap_or(0)).step_by(step) {
            let block: Vec<f32> = (done..own.len().min(done + step)).flat_map(|row| own.row(row)).copied().collect();
            for (block, rows) in team.gather(block)?.iter().zip(&owned) {
                block.chunks(rank).zip(rows.start + done..).for_each(|(row, i)| all.row_mut(i).copy_from_slice(row));
            }
        }
        Ok(Cow::Owned(all))
    }
}

/// Nothing if the table does not have those rows, of that rank and finite.
fn read_factors(
    progress: &Progress,
    parts: &[Input],
    rows: Range<usize>,
    rank: usize,
) -> Result<Option<(Ids, Factors)>> {
    let (mut ids, mut factors, mut filled) = (Ids::default(), Factors::zeros(rows.len(), rank), 0);
    read_vectors(parts, rows, |batch| {
        batch.append_ids("id", &mut ids)?;
        for row in batch.floats("factors")?.filter(|row| row.len() == rank) {
            factors.row_mut(filled).copy_from_slice(row);
            filled += 1;
        }
        progress.advance(0)
    })?;
    Ok((filled == factors.len() && factors.is_finite()).then_some((ids, factors)))
}

fn read_seen(progress: &Progress, parts: &[Input], rows: Range<usize>) -> Result<Csr> {
    // An entry takes eight bytes there, so this is room enough for a table in one part.
    let mut matrix = Csr::with_capacity(0, parts.first().map_or(0, |part| part.size as usize / 8));
    read_vectors(parts, rows, |batch| {
        for (items, values) in batch.ints("items")?.zip(batch.floats("ratings")?).filter(|(a, b)| a.len() == b.len()) {
            matrix.extend(Row { columns: bytemuck::cast_slice(items), values });
            matrix.end_row();
        }
        progress.advance(0)
    })?;
    Ok(matrix)
}
