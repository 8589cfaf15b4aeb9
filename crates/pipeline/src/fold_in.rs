//! `fold-in`: new ratings, users and items join a model without training it again.

use recoflow_als::{Csr, Factors, FoldIn, Params};
use recoflow_data::Ids;
use recoflow_data::spelling::quoted;
use recoflow_data::storage::{Location, Output};
use recoflow_engine::{MODEL_MANIFEST, Model, Ratings};

use crate::context::load_model;
use crate::rating::{RatingStep, check_rating_column};
use crate::report::Report;
use crate::{Context, Error, Result};

impl Context {
    /// Solves each new item, and each user with a new rating over their whole history. Other factors stay as they are.
    pub fn fold_in(&self, model: &Location, ratings: &str, out: &Location) -> Result<Report> {
        let (step, output) = (RatingStep::for_ratings(&self.settings, ratings)?, Output::folder(out, MODEL_MANIFEST)?);
        self.alone(|team| {
            let mut report = Report { outputs: vec![out.to_string()], ..Report::default() };
            let old = report.timed("read model", |_| load_model(team, model, true))?;
            let new = step.run(team, self.settings.dir(), &|emitted| self.receive(emitted, None), &mut report)?;
            check_rating_column(&old.params, &mut report)?;
            if let Some(user) =
                old.ratings.users.find_all(&new.users).flatten().find(|&user| old.ratings.matrix.row(user).is_empty())
            {
                let user = quoted(old.ratings.users.get(user));
                return Err(Error::Failed(format!(
                    "the model lacks the earlier ratings of user {user}; import it with --ratings"
                )));
            }
            team.progress.begin("fold in", 0);
            let (user_ids, item_ids) = (old.ratings.users.union(&new.users), old.ratings.items.union(&new.items));
            let (before, added) = (old.ratings.over(&user_ids, &item_ids), new.over(&user_ids, &item_ids));
            let matrix = Csr::from_rows(added.iter().zip(before.iter()).map(|(added, before)| {
                let mut row: Vec<(u32, f32)> = added.iter().chain(before.iter()).collect();
                // The sort is stable, so a new rating replaces an old one.
                row.sort_by_key(|(item, _)| *item);
                row.dedup_by_key(|(item, _)| *item);
                row
            }));

            let (mut users, new_users) = widen(&old.users, &old.ratings.users, &user_ids);
            let (mut items, new_items) = widen(&old.items, &old.ratings.items, &item_ids);
            let changed: Vec<usize> = (0..added.rows()).filter(|&user| !added.row(user).is_empty()).collect();
            solve(&old.params, &matrix, &changed, &items, &mut users)?;
            if !new_items.is_empty() {
                // New items need their users' factors, and those users then need the new items'.
                solve(&old.params, &matrix.transpose(item_ids.len(), 0), &new_items, &users, &mut items)?;
                solve(&old.params, &matrix, &changed, &items, &mut users)?;
            }
            report.count("new users", new_users.len());
            report.count("new items", new_items.len());
            report.count("ratings replaced", before.entries() + added.entries() - matrix.entries());
            report.count("users solved", changed.len());
            let model =
                Model { params: old.params, ratings: Ratings::new(team, user_ids, item_ids, matrix)?, users, items };
            report.timed("write model", |_| model.save(team, output))?;
            Ok(report)
        })
    }
}

/// The factors with a row for each of `all`, and the rows that are new and so zero.
fn widen(factors: &Factors, ids: &Ids, all: &Ids) -> (Factors, Vec<usize>) {
    let (mut wider, mut new) = (Factors::zeros(all.len(), factors.rank()), Vec::new());
    for (row, found) in ids.find_all(all).enumerate() {
        match found {
            Some(old) => wider.row_mut(row).copy_from_slice(factors.row(old)),
            None => new.push(row),
        }
    }
    (wider, new)
}

fn solve(params: &Params, matrix: &Csr, rows: &[usize], fixed: &Factors, into: &mut Factors) -> Result<()> {
    let solved = FoldIn::new(params, fixed)?.solve(&Csr::from_rows(rows.iter().map(|&row| matrix.row(row).iter())))?;
    rows.iter().enumerate().for_each(|(i, &row)| into.row_mut(row).copy_from_slice(solved.row(i)));
    Ok(())
}
