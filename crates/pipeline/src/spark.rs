//! Models to and from the folder that Spark's `ALSModel` saves and loads.

use std::collections::HashMap;

use recoflow_als::{Csr, Factors, Objective, Params};
use recoflow_data::read::read_vectors;
use recoflow_data::storage::{self, Draft, Location, MANIFEST, Output};
use recoflow_data::write::{self, BATCH, Column, Format, Type};
use recoflow_data::{Ids, time};
use recoflow_engine::{MODEL_MANIFEST, Model, Ratings};
use serde_json::{Value, json};

use crate::context::load_model;
use crate::rating::RatingStep;
use crate::report::Report;
use crate::settings::ModelSettings;
use crate::{Context, Error, Result};

const CLASS: &str = "org.apache.spark.ml.recommendation.ALSModel";

impl Context {
    /// Spark's folder does not say how its model was trained, so the model settings do. Nor does it hold what users
    /// have seen, so `ratings` may.
    pub fn import(&self, folder: &Location, ratings: Option<&str>, out: &Location) -> Result<Report> {
        let not_spark = || Error::Failed(format!("{folder} is not a folder that Spark's ALSModel saved"));
        let files = storage::find(&folder.join("metadata").to_string()).map_err(|_| not_spark())?;
        let metadata = files.iter().find(|file| file.size > 0).ok_or_else(not_spark)?.read(0..1 << 20)?;
        let metadata: Value = serde_json::from_slice(&metadata).map_err(|_| not_spark())?;
        let rank = metadata["rank"].as_u64().filter(|_| metadata["class"] == CLASS).ok_or_else(not_spark)?;
        let rank = ModelSettings { rank: Some(rank as usize), ..ModelSettings::default() };
        let spark = ModelSettings { objective: Some(Objective::SparkExplicit), ..ModelSettings::default() };
        let params = rank.or(self.settings.model.clone()).or(spark).params()?;
        let output = Output::folder(out, MODEL_MANIFEST)?;
        self.alone(|team| {
            let mut report = Report { outputs: vec![out.to_string()], ..Report::default() };
            let ((user_ids, users), (item_ids, items)) =
                (read_side(folder, "user", &params)?, read_side(folder, "item", &params)?);
            let seen = ratings
                .map(|path| RatingStep::for_ratings(&self.settings, path)?.quietly(team, self.settings.dir()))
                .transpose()?;
            let matrix = seen
                .as_ref()
                .map_or_else(|| Csr::from_rows(user_ids.iter().map(|_| [])), |seen| seen.over(&user_ids, &item_ids));
            if let Some(seen) = &seen {
                report.count("ratings left out for an unknown user or item", seen.matrix.entries() - matrix.entries());
            }
            if self.settings.model.objective.is_none() || self.settings.model.regularization.is_none() {
                let (objective, lambda) = (json!(params.objective), params.regularization);
                report.warnings.push(format!(
                    "`fold-in` and `explain` will assume --objective {objective} --regularization {lambda}"
                ));
            }
            if matrix.entries() == 0 {
                report.warnings.push(
                    "the model has no ratings (see --ratings), so lists will hold items that users have seen".into(),
                );
            }
            report.count("users", users.len());
            report.count("items", items.len());
            report.count("ratings", matrix.entries());
            Model { params, ratings: Ratings::new(team, user_ids, item_ids, matrix)?, users, items }
                .save(team, output)?;
            Ok(report)
        })
    }

    pub fn export(&self, model: &Location, out: &Location) -> Result<Report> {
        let output = Output::folder(out, MANIFEST)?;
        self.alone(|team| {
            let (model, draft) = (load_model(team, model, false)?, output.draft());
            let mut report = Report { outputs: vec![out.to_string()], ..Report::default() };
            let mut parts = vec![draft.name("metadata/", 0, "json")];
            let columns = json!({
                "userCol": "user", "itemCol": "item", "predictionCol": "prediction", "coldStartStrategy": "nan",
            });
            let metadata = json!({
                "class": CLASS, "timestamp": time::now(), "sparkVersion": "3.0.0", "uid": "ALS_recoflow",
                "paramMap": {}, "defaultParamMap": columns, "rank": model.params.rank,
            });
            draft.folder.join(&parts[0]).write(format!("{metadata}\n").as_bytes())?;
            for (side, ids, factors) in
                [("user", &model.ratings.users, &model.users), ("item", &model.ratings.items, &model.items)]
            {
                let written = write_side(draft, side, ids, factors)?;
                if written.len() > 1 {
                    let table = out.join(&format!("{side}Ids"));
                    let warning = format!("{side} ids are not all 32-bit numbers: {table} gives Spark's `id` for each");
                    report.warnings.push(warning);
                }
                report.count(&format!("{side}s"), ids.len());
                parts.extend(written);
            }
            output.finish_folder("spark-model", parts, serde_json::Map::new())?;
            Ok(report)
        })
    }
}

/// One side's ids, in hash order, and factors. An id table that `export` wrote gives the ids back.
fn read_side(folder: &Location, side: &str, params: &Params) -> Result<(Ids, Factors)> {
    let (mut ids, mut values, table) = (Ids::default(), Vec::new(), folder.join(&format!("{side}Factors")));
    let parts = |table: &Location| {
        table
            .files(1)
            .map(|files| Vec::from_iter(files.into_iter().filter(|file| file.location.extension() == "parquet")))
    };
    read_vectors(&parts(&table)?, 0..usize::MAX, |batch| {
        batch.floats("features")?.filter(|row| row.len() == params.rank).for_each(|row| values.extend_from_slice(row));
        batch.append_ids("id", &mut ids)
    })?;
    let (mut numbers, mut names) = (Ids::default(), Ids::default());
    read_vectors(&parts(&folder.join(&format!("{side}Ids")))?, 0..usize::MAX, |batch| {
        batch.append_ids("id", &mut numbers).and_then(|()| batch.append_ids(side, &mut names))
    })?;
    let names: HashMap<&str, &str> = numbers.iter().zip(names.iter()).collect();
    let ids: Ids = ids.iter().map(|id| *names.get(id).unwrap_or(&id)).collect();

    let (ids, order) = ids.in_hash_order();
    let repeats = ids.iter().zip(ids.iter().skip(1)).any(|(id, next)| id == next);
    if ids.is_empty() || repeats || values.len() != ids.len() * params.rank || !values.iter().all(|x| x.is_finite()) {
        return Err(Error::Failed(format!(
            "{table} does not hold one row of {} finite numbers for each {side}",
            params.rank
        )));
    }
    let mut factors = Factors::zeros(ids.len(), params.rank);
    factors.fill(|i, row| row.copy_from_slice(&values[order[i] as usize * params.rank..][..params.rank]));
    Ok((ids, factors))
}

/// Writes one side's factors and, unless Spark can hold its ids, a table of them. Returns the parts.
fn write_side(draft: &Draft, side: &str, ids: &Ids, factors: &Factors) -> Result<Vec<String>> {
    let own: Option<Vec<i32>> =
        ids.iter().map(|id| id.parse().ok().filter(|number: &i32| number.to_string() == id)).collect();
    let needs_table = own.is_none();
    let numbers = own.unwrap_or_else(|| (0..ids.len() as i32).collect());
    let step = (BATCH / factors.rank()).max(256);
    let write = |table: &str, (name, kind): (&str, Type)| {
        let (table, schema) = (format!("{side}{table}/"), [("id", Type::Int), (name, kind)]);
        write::table(
            &draft.part(&table, 0, "parquet"),
            Format::Parquet,
            &schema,
            ids.len().div_ceil(step),
            |batch, encoder| {
                let rows = batch * step..ids.len().min((batch + 1) * step);
                let column = match kind {
                    Type::Text => Column::Text(ids, rows.clone().map(|row| row as u32).collect()),
                    _ => Column::Lists(rows.clone().map(|row| bytemuck::cast_slice(factors.row(row))).collect()),
                };
                encoder.encode(&[Column::Int(numbers[rows].to_vec()), column])
            },
        )?;
        Ok(draft.name(&table, 0, "parquet"))
    };
    [write("Factors", ("features", Type::FloatList))]
        .into_iter()
        .chain(needs_table.then(|| write("Ids", (side, Type::Text))))
        .collect()
}
