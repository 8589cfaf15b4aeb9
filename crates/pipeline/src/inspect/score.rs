//! `score`: a model's scores for given pairs.

use recoflow_als::dot;
use recoflow_data::log::Log;
use recoflow_data::log::roles::RATINGS;
use recoflow_data::read::{Wanted, for_each_block};
use recoflow_data::storage::Location;
use recoflow_data::write::{self, BATCH, Column, TableOutput, Type};

use crate::batch::protect_inputs;
use crate::context::load_model;
use crate::report::Report;
use crate::{Context, Error, Result};

impl Context {
    /// Writes the score of each pair in a table, in its order. Pairs with an unknown user or item are counted.
    pub fn score(&self, model: &Location, pairs: &str, out: &Location) -> Result<Report> {
        let (source, mut report) = (self.settings.table_at(pairs), Report::default());
        protect_inputs(&Log::pin(std::slice::from_ref(&source), true)?, out)?;
        let output = TableOutput::begin(out)?;
        self.alone(|team| {
            let model = report.timed("read model", |_| load_model(team, model, false))?;
            let (mut wanted, mut known, mut cold) = (Wanted::new(&source, &RATINGS)?, Vec::new(), 0);
            wanted.layout = &["user", "item", "rating", "time"];
            let (users, items) = (model.ratings.users.index(), model.ratings.items.index());
            for_each_block(&source, &wanted, |_, rows| {
                for row in 0..rows.len() {
                    match users.get(rows.str(0, row)).zip(items.get(rows.str(1, row))) {
                        Some((&user, &item)) => known.push((user, item)),
                        None => cold += 1,
                    }
                }
                self.progress.advance(0)
            })?;
            if known.is_empty() {
                return Err(Error::Failed(format!(
                    "the model knows the user and the item of none of the {cold} pairs"
                )));
            }
            report.count("pairs scored", known.len());
            report.count("pairs left out for an unknown user or item", cold);
            let (batches, draft) = (Vec::from_iter(known.chunks(BATCH)), output.draft());
            let schema = [("user", Type::Text), ("item", Type::Text), ("score", Type::Float)];
            Ok(write::table(&draft.part(0), draft.format, &schema, batches.len(), |batch, encoder| {
                let (users, items): (Vec<u32>, Vec<u32>) = batches[batch].iter().copied().unzip();
                let score = |&(user, item): &(u32, u32)| {
                    dot(model.users.row(user as usize), model.items.row(item as usize)) as f32
                };
                let scores = Column::Float(batches[batch].iter().map(score).collect());
                encoder.encode(&[
                    Column::Text(&model.ratings.users, users.into()),
                    Column::Text(&model.ratings.items, items.into()),
                    scores,
                ])
            })?)
        })?;
        output.finish(1)?;
        Ok(Report { outputs: vec![out.to_string()], ..report })
    }
}
