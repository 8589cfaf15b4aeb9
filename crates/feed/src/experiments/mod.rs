//! Experiments: who gets which variant, and keeping count.
//!
//! Each user's counts are stored with their feed. A hash for each experiment holds the [`Sums`] over its users, which a
//! server moves by the difference whenever it changes a user's counts. So a report costs the same for any number of users.

pub mod exposures;
mod report;
mod sums;
mod token;
mod trial;

use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashMap;
use recoflow_data::lock;
use recoflow_publisher::{Key, Op, Shelf};
use sums::{Sums, TERMS};
pub use token::{Mint, Token};
pub use trial::{Outcome, Trial};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::listing::Origin;
use crate::visitor::Kind;
use crate::{Experiment, Result, Variant};

/// From an experiment's last exposure or outcome.
const KEEP_SUMS: Duration = Duration::from_secs(2 * 365 * 86_400);

/// An experiment's fingerprint, a variant, and a source or else all.
type Row = (u64, usize, Option<Origin>);

#[derive(Default)]
pub struct Experiments {
    /// Each with its fingerprint.
    all: Vec<(Experiment, u64)>,
    /// Differences that the store has yet to get.
    pending: Mutex<HashMap<Row, Sums>>,
    flushing: tokio::sync::Mutex<()>,
}

/// A user's place in the running experiment.
#[derive(Clone, Copy)]
pub struct Arm<'a> {
    pub experiment: &'a Experiment,
    pub fingerprint: u64,
    pub variant: &'a Variant,
    index: usize,
}

impl Arm<'_> {
    /// The stored trial, if it is of this experiment.
    pub fn trial(self, stored: Option<Trial>) -> Trial {
        stored
            .filter(|trial| trial.experiment == self.fingerprint)
            .unwrap_or_else(|| Trial::new(self.fingerprint, self.index))
    }
}

/// Changes with all that decides who gets what, so that counts of two different experiments never mix.
fn fingerprint(Experiment { name, salt, variants, .. }: &Experiment) -> u64 {
    let variants = Vec::from_iter(variants.iter().map(|v| (&v.name, v.weight, &v.sources, v.ranking)));
    xxh3_64(serde_json::json!([name, salt, variants]).to_string().as_bytes())
}

fn sums_key(shelf: &Shelf, fingerprint: u64) -> Key {
    shelf.key(&format!("experiment.{fingerprint:016x}"))
}

/// `VARIANT SOURCE TERM`, with `*` for all sources.
fn field(variant: usize, source: Option<Origin>, term: &str) -> String {
    format!("{variant} {} {term}", source.map_or('*', |origin| origin.0.into()))
}

impl Experiments {
    pub fn new(all: &[Experiment]) -> Experiments {
        Experiments { all: all.iter().map(|one| (one.clone(), fingerprint(one))).collect(), ..Experiments::default() }
    }

    /// Only personal lists and categories vary.
    pub fn assign(&self, user: &str, kind: Kind) -> Option<Arm<'_>> {
        let (experiment, fingerprint) = self.all.iter().find(|(one, _)| one.active && kind == Kind::Personal)?;
        let seed = xxh3_64_with_seed(experiment.salt.as_bytes(), xxh3_64(experiment.name.as_bytes()));
        let share = (xxh3_64_with_seed(user.as_bytes(), seed) >> 11) as f64 / (1u64 << 53) as f64;
        let mut left = share * experiment.variants.iter().map(|variant| variant.weight).sum::<f64>();
        let is_hit = |variant: &Variant| {
            left -= variant.weight;
            left < 0.0
        };
        let index = experiment.variants.iter().position(is_hit).unwrap_or(0);
        Some(Arm { experiment, fingerprint: *fingerprint, variant: experiment.variants.get(index)?, index })
    }

    /// Takes note that a user's stored trial has changed.
    pub fn note(&self, before: &Trial, after: &Trial) {
        let mut pending = lock(&self.pending);
        for (trial, sign) in [(before, -1), (after, 1)] {
            for (source, counts) in trial.rows() {
                pending.entry((trial.experiment, trial.variant, source)).or_default().add(counts.into(), sign);
            }
        }
    }

    pub async fn flush(&self, shelf: &Shelf) -> Result<()> {
        let _turn = self.flushing.lock().await;
        let (pending, mut ops) = (std::mem::take(&mut *lock(&self.pending)), Vec::new());
        for (&(experiment, variant, source), sums) in &pending {
            let terms = TERMS.iter().zip(sums.0).filter(|(_, by)| *by != 0);
            ops.extend(
                terms.map(|(term, by)| Op::Increment(sums_key(shelf, experiment), field(variant, source, term), by)),
            );
            ops.push(Op::Expire(sums_key(shelf, experiment), KEEP_SUMS));
        }
        // After a failure nobody knows which were applied. Those of a moment are better lost than counted twice.
        shelf.run(ops).await?;
        Ok(())
    }
}
