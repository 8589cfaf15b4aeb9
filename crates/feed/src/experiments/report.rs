//! An experiment's report, from its sums.

use std::collections::BTreeMap;

use recoflow_data::spelling::{grouped, quoted};

use super::sums::{Sums, TERMS, is_lopsided};
use super::sums_key;
use crate::api::{ExperimentReport, SourceReport, VariantReport};
use crate::listing::Origin;
use crate::{Error, Result, Service};

/// With fewer users in a variant, the normal approximation is rough.
const FEW_USERS: u64 = 20;

/// Reads what [`super::field`] writes, and the number.
fn parse(field: &str, value: &[u8]) -> Option<((usize, Option<Origin>), usize, i64)> {
    let [variant, source, term] = Vec::from_iter(field.split(' ')).try_into().ok()?;
    let source = source.bytes().next().filter(|letter| *letter != b'*').map(Origin);
    let (term, sum) = (TERMS.iter().position(|known| *known == term)?, str::from_utf8(value).ok()?.parse().ok()?);
    Some(((variant.parse().ok()?, source), term, sum))
}

impl Service {
    pub async fn experiment(&self, name: &str) -> Result<ExperimentReport> {
        let found = self.experiments.all.iter().find(|(experiment, _)| experiment.name == name);
        let (experiment, fingerprint) =
            found.ok_or_else(|| Error::NotFound(format!("the settings have no experiment {}", quoted(name))))?;
        self.require_store()?;
        self.experiments.flush(&self.shelf).await?;
        let fields =
            self.shelf.one(recoflow_publisher::Op::Fields(sums_key(&self.shelf, *fingerprint))).await?.fields();
        let mut rows = BTreeMap::<_, Sums>::new();
        for (row, term, sum) in fields.iter().filter_map(|(field, value)| parse(field, value)) {
            rows.entry(row).or_default().0[term] = sum;
        }

        let whole = |variant: usize| rows.get(&(variant, None)).copied().unwrap_or_default();
        let users: u64 = (0..experiment.variants.len()).map(|variant| whole(variant).users()).sum();
        let weights: f64 = experiment.variants.iter().map(|variant| variant.weight).sum();
        let (mut variants, mut warnings) = (Vec::new(), Vec::new());
        for (index, variant) in experiment.variants.iter().enumerate() {
            let (name, share, sums) = (variant.name.clone(), variant.weight / weights, whole(index));
            if is_lopsided(sums.users(), users, share) {
                let (has, all, due) = (grouped(sums.users()), grouped(users), 100.0 * share);
                warnings.push(format!(
                    "the split is lopsided: `{name}` has {has} of {all} users, where its weight gives {due:.1}%; \
                     do not trust the rates until the cause is found"
                ));
            }
            let is_compared = index > 0 && sums.users().min(whole(0).users()) >= FEW_USERS;
            let [click_difference, purchase_difference] =
                [0, 1].map(|rate| is_compared.then(|| sums.rates()[rate].less(whole(0).rates()[rate])));
            let mut sources = Vec::from_iter(rows.iter().filter_map(|((of, source), sums)| {
                let source = source.filter(|_| *of == index && sums.users() > 0)?.name().to_owned();
                Some(SourceReport { source, outcomes: Some(sums.outcomes()) })
            }));
            sources.sort_by_key(|source| std::cmp::Reverse(source.outcomes.map(|outcomes| outcomes.exposures)));
            let outcomes = Some(sums.outcomes());
            variants.push(VariantReport { name, share, outcomes, click_difference, purchase_difference, sources });
        }
        Ok(ExperimentReport { name: name.to_owned(), active: experiment.active, variants, warnings })
    }
}
