//! Looking at what is there: the live lists, and a model's scores and the reasons for them.

use std::collections::HashMap;
use std::sync::Arc;

use recoflow_als::{FoldIn, dot};
use recoflow_data::catalog::{Item, User, read_items, read_users};
use recoflow_data::log::roles::RATINGS;
use recoflow_data::read::{Wanted, for_each_block};
use recoflow_data::spelling::quoted;
use recoflow_data::storage::Location;
use recoflow_data::time;
use recoflow_data::write::{self, BATCH, Column, TableOutput, Type};
use recoflow_engine::Model;
use recoflow_feed::{Log, Snapshot, Watcher};
use recoflow_publisher::{Served, Shelf, Subject, wait};
use recoflow_ranking::{Fresh, Reasons, Source};
use serde::Serialize;

use crate::context::load_model;
use crate::report::Report;
use crate::upkeep::publish::store_error;
use crate::{Context, Error, Result};

/// An item, with its title if the settings name an item table.
#[derive(Clone, Debug, Serialize)]
pub struct Named {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// In a list, where it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

#[derive(Debug, Serialize)]
pub struct Shown {
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<User>,
    pub generation: String,
    /// `user`, or `hot` for someone without a list.
    pub source: &'static str,
    pub items: Vec<Named>,
}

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

#[derive(Default)]
pub(crate) struct Titles(HashMap<String, Item>);

impl Titles {
    pub fn name(&self, id: &str) -> Named {
        Named {
            id: id.to_owned(),
            source: None,
            title: self.0.get(id).map(|item| item.title.clone()).filter(|title| !title.is_empty()),
        }
    }
}

impl Context {
    pub(crate) fn titles(&self) -> Result<Titles> {
        Ok(Titles(self.settings.items.as_ref().map(read_items).transpose()?.unwrap_or_default()))
    }

    /// The list that a user is served.
    pub fn show(&self, user: &str) -> Result<Shown> {
        let shelf = self.shelf()?;
        let empty =
            || Error::Failed(format!("nothing is published in {} yet: `recoflow run LOG` does that", shelf.describe()));
        let (served, titles) = (shelf.list_for(user).map_err(store_error)?.ok_or_else(empty)?, self.titles()?);
        let profile =
            self.settings.users.as_ref().map(read_users).transpose()?.and_then(|mut users| users.remove(user));
        let sources = sources_of(&shelf, &served, user)?;
        let snapshot = snapshot(&shelf)?;
        let offered = served.items.iter().enumerate().filter(|(_, id)| snapshot.offers(id, None, time::now()));
        let items = offered.map(|(i, id)| Named { source: sources.get(i).copied(), ..titles.name(id) }).collect();
        Ok(Shown { user: user.to_owned(), profile, generation: served.generation, source: served.source, items })
    }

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

    /// Nothing unless the live generation has a ranker, and knows both the user and the item.
    fn reasons(&self, user: &str, item: &str) -> Result<Option<Reasons>> {
        let shelf = self.shelf()?;
        let Some(served) = shelf.list_for(user).map_err(store_error)?.filter(|served| served.source != "hot") else {
            return Ok(None);
        };
        let (snapshot, history) = (snapshot(&shelf)?, stored(&shelf, &served, Subject::History, user)?);
        let ranker = &snapshot.ranker;
        let Some(number) = ranker.find(item).filter(|_| !snapshot.is_bare) else { return Ok(None) };
        let recent = fresh(&shelf, &served, user)?.unwrap_or_default().recent;
        let reasons = ranker.explain(&ranker.person(&history, &recent, None)?, number);
        let (place, sources) =
            (served.items.iter().position(|listed| listed == item), sources_of(&shelf, &served, user)?);
        Ok(Some(Reasons {
            rank: place.map(|place| place + 1),
            source: place.and_then(|place| sources.get(place).copied()),
            ..reasons
        }))
    }

    /// Writes the score of each pair in a table, in its order. Pairs with an unknown user or item are counted.
    pub fn score(&self, model: &Location, pairs: &str, out: &Location) -> Result<Report> {
        let (source, mut report) = (self.settings.table_at(pairs), Report::default());
        crate::batch::protect_inputs(&recoflow_data::log::Log::pin(std::slice::from_ref(&source), true)?, out)?;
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

/// One of a user's keys in the generation that served them, or nothing.
fn stored(shelf: &Shelf, served: &Served, subject: Subject, user: &str) -> Result<Vec<u8>> {
    Ok(wait(shelf.get(shelf.list_key(&served.generation, subject, user))).map_err(store_error)?.unwrap_or_default())
}

fn fresh(shelf: &Shelf, served: &Served, user: &str) -> Result<Option<Fresh>> {
    let bytes = stored(shelf, served, Subject::Fresh, user)?;
    Ok((!bytes.is_empty()).then(|| Fresh::from_bytes(&bytes)).transpose()?)
}

/// The source of each item that was served, if the generation has them.
fn sources_of(shelf: &Shelf, served: &Served, user: &str) -> Result<Vec<Source>> {
    Ok(match served.source {
        "live" => fresh(shelf, served, user)?.unwrap_or_default().sources,
        "user" => stored(shelf, served, Subject::Sources, user)?.into_iter().map_while(Source::from_letter).collect(),
        _ => Vec::new(),
    })
}

/// The live generation as a server sees it, with the catalogue's changes since the run.
fn snapshot(shelf: &Shelf) -> Result<Arc<Snapshot>> {
    Ok(wait(Watcher::start(shelf, Log::new(|_| {}))).map_err(|e| Error::Failed(e.to_string()))?.snapshot())
}
