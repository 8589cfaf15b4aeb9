//! Checkpoints of training: a model folder beside the output, which any number of workers can go on from.

use std::time::Instant;

use rayon::prelude::*;
use recoflow_als::{Factors, Params, Peers};
use recoflow_data::storage::{Draft, Location, Output};
use recoflow_engine::{MODEL_MANIFEST, Model, ModelDetails, ModelParts, Ratings, Team};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

/// By default, checkpoints are this many seconds apart, or twenty times as long as the last one took.
const LEAST_SECONDS: f64 = 10.0;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    pub folder: Location,
    seconds: Option<f64>,
    warm_start: Option<Location>,
}

impl Checkpoints {
    pub fn beside(model: &Location, seconds: Option<f64>, warm_start: Option<&Location>) -> Checkpoints {
        Checkpoints {
            folder: format!("{}.checkpoint", model.absolute()).into(),
            seconds,
            warm_start: warm_start.map(Location::absolute),
        }
    }

    /// The iteration and the factors of an interrupted run with the same settings, if there was one.
    pub fn resume(&self, team: &Team, params: &Params, ratings: &Ratings) -> Result<Option<(usize, Factors, Factors)>> {
        let Some(ModelDetails { settings, input, warm_start, .. }) =
            ModelDetails::read(&self.folder)?.map(|manifest| manifest.details)
        else {
            return Ok(None);
        };
        let same_settings = serde_json::json!(Params { iterations: params.iterations, ..settings.clone() })
            == serde_json::json!(params);
        if !same_settings || warm_start != self.warm_start || settings.iterations > params.iterations {
            return Ok(None);
        } else if input != Some(fingerprint(team, ratings)?) {
            if team.index() == 0 {
                self.remove()?;
            }
            team.gather::<u8>(Vec::new())?;
            let advice = "its checkpoint has been discarded, so the same command will now start afresh";
            return Err(Error::Failed(format!("the input changed since the run that was interrupted; {advice}")));
        }
        let Model { users, items, .. } = Model::load(team, &self.folder, false)?;
        Ok(Some((settings.iterations, users, items)))
    }

    /// A function to call after each iteration, which saves the model if enough time has passed.
    pub fn saver<'a>(&'a self, team: &'a Team) -> impl FnMut(ModelParts<'_>, usize) -> Result<()> + 'a {
        let (mut since, mut wait, mut input) = (Instant::now(), self.seconds.unwrap_or(LEAST_SECONDS), None);
        move |model, iteration| {
            // The first worker's clock decides for all.
            let is_due =
                team.index() == 0 && since.elapsed().as_secs_f64() >= wait && iteration < model.params.iterations;
            if team.total(vec![u32::from(is_due)])?[0] == 0 {
                return Ok(());
            }
            let began = Instant::now();
            let output = is_due.then(|| Output::folder(&self.folder, MODEL_MANIFEST)).transpose()?;
            let drafts: Vec<Option<Draft>> = team.share(&output.as_ref().map(|output| output.draft().clone()))?;
            let parts = drafts[0].as_ref().map(|draft| model.write(team, draft)).transpose()?.unwrap_or_default();
            let parts = team.share(&parts)?.concat();
            if input.is_none() {
                input = Some(fingerprint(team, model.ratings)?);
            }
            if let Some(output) = output {
                let settings = Params { iterations: iteration, ..model.params.clone() };
                ModelDetails { settings, input: input.clone(), warm_start: self.warm_start.clone(), ..model.details() }
                    .finish(output, parts)?;
            }
            (since, wait) =
                (Instant::now(), self.seconds.unwrap_or(LEAST_SECONDS.max(20.0 * began.elapsed().as_secs_f64())));
            Ok(())
        }
    }

    pub fn remove(&self) -> Result<()> {
        Ok(Output::remove(&self.folder, MODEL_MANIFEST)?)
    }
}

/// A digest of all workers' ratings, which does not depend on how they are shared out.
fn fingerprint(team: &Team, Ratings { users, items, matrix, .. }: &Ratings) -> Result<String> {
    let of_items = xxh3_64_with_seed(&items.to_bytes(), 0);
    let of_user = |user: usize| {
        let columns = xxh3_64_with_seed(bytemuck::cast_slice(matrix.row(user).columns), users.hash(user) ^ of_items);
        u128::from(xxh3_64_with_seed(bytemuck::cast_slice(matrix.row(user).values), columns))
    };
    Ok(format!("{:x}", team.total(vec![(0..users.len()).into_par_iter().map(of_user).sum::<u128>()])?[0]))
}
