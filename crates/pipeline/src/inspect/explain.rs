//! `explain`: what each of a user's past items adds to their score for another.

use recoflow_als::{FoldIn, dot};
use recoflow_data::spelling::quoted;
use recoflow_data::storage::Location;
use recoflow_engine::Model;
use recoflow_ranking::Reasons;
use serde::Serialize;

use super::{Named, Titles};
use crate::context::load_model;
use crate::{Context, Error, Result};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub user: String,
    pub item: Named,
    pub score: f64,
    /// The user has seen the item, so it is in no list of theirs.
    pub seen: bool,
    /// Largest first. They add up to the score.
    pub contributions: Vec<Contribution>,
    /// Its place in their live list, and what the ranking made of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Reasons>,
}

#[derive(Debug, Serialize)]
pub struct Contribution {
    #[serde(flatten)]
    pub item: Named,
    pub rating: f32,
    pub contribution: f64,
}

impl Context {
    /// How much each of a user's past items adds to their score for an item. Without a `model` it is the last run's,
    /// and the live generation adds why the item is where it is in their list.
    pub fn explain(&self, model: Option<&Location>, user: &str, item: &str) -> Result<Explanation> {
        let titles = self.titles()?;
        let (reasons, folder) = (if model.is_none() { self.reasons(user, item)? } else { None }, self.in_dir("model"));
        let by_factors = self.alone(|team| {
            let model = load_model(team, model.unwrap_or(&folder), true)?;
            explanation(&model, &FoldIn::new(&model.params, &model.items)?, &titles, user, item)
        });
        match (by_factors, reasons) {
            // The other sources know users and items that the model does not.
            (Err(Error::Failed(_)), reasons @ Some(_)) => {
                let (user, item) = (user.to_owned(), titles.name(item));
                Ok(Explanation { user, item, score: 0.0, seen: false, contributions: Vec::new(), reasons })
            }
            (by_factors, reasons) => Ok(Explanation { reasons, ..by_factors? }),
        }
    }
}

/// `fold_in` is that of the model's items.
pub(crate) fn explanation(
    model: &Model,
    fold_in: &FoldIn<'_>,
    titles: &Titles,
    user: &str,
    item: &str,
) -> Result<Explanation> {
    let unknown = |what: &str, id: &str| Error::Failed(format!("the model does not know the {what} {}", quoted(id)));
    let row = model.ratings.users.find(user).ok_or_else(|| unknown("user", user))?;
    let column = model.ratings.items.find(item).ok_or_else(|| unknown("item", item))?;
    let (x, history) = (model.users.row(row), model.ratings.matrix.row(row));
    if history.is_empty() {
        return Err(Error::Failed("the model has no ratings of this user; import it with --ratings".into()));
    }
    let shares = fold_in.contributions(history, x, column as u32)?;
    let each = |((past, rating), contribution): ((u32, f32), f64)| Contribution {
        item: titles.name(model.ratings.items.get(past as usize)),
        rating,
        contribution,
    };
    let mut contributions: Vec<_> = history.iter().zip(shares).map(each).collect();
    contributions.sort_by(|a, b| b.contribution.abs().total_cmp(&a.contribution.abs()));
    let (score, seen) = (dot(x, model.items.row(column)), history.columns.contains(&(column as u32)));
    Ok(Explanation { user: user.to_owned(), item: titles.name(item), score, seen, contributions, reasons: None })
}
