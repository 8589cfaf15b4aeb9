//! What a job has read, trained and written.

use recoflow_data::log::Account;
use recoflow_data::spelling::grouped;
use recoflow_pipeline::report::{Choice, Quality, Ranking, RankingReport, Report, Summary, TrainingReport, Tuning};
use recoflow_pipeline::{Evaluation, ListKind, Preview};

use super::{Render, cells, joined, labelled, table};

fn account(rows: &Account) -> Vec<String> {
    let mapping = |columns: &recoflow_data::log::Mapping| {
        let roles = recoflow_data::log::roles::LOG
            .iter()
            .filter_map(|role| Some(format!("{} = {}", role.name, columns.get(role.name)?)));
        labelled("Columns", joined(roles))
    };
    let mut lines: Vec<String> = rows.columns.iter().take(5).map(mapping).collect();
    if !rows.actions.is_empty() {
        let meaning = |(name, action): (&String, &String)| {
            if action.starts_with(&format!("{name} (")) { action.clone() } else { format!("{name} = {action}") }
        };
        lines.push(labelled("Actions", joined(rows.actions.iter().map(meaning))));
    }
    let dropped =
        rows.dropped.iter().map(|(rule, count)| format!(" + {} dropped ({rule})", grouped(*count))).collect::<String>();
    let (read, used, malformed) = (grouped(rows.read), grouped(rows.used), grouped(rows.malformed));
    lines.push(labelled("Rows", format!("{read} read = {used} used{dropped} + {malformed} malformed")));
    lines
}

fn training(log: &TrainingReport) -> Vec<String> {
    let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let (params, json) = (&log.settings, serde_json::json!(log.settings));
    let (objective, solver) = (word(json["objective"].clone()), word(json["solver"].clone()));
    let mut facts =
        vec![format!("{objective} by {solver} on {}, rank {}, {} iterations", log.instructions, params.rank, log.kept)];
    facts.extend(log.warm_users.map(|users| format!("{} users started warm", grouped(users))));
    facts.extend(log.resumed_after.map(|done| format!("resumed after iteration {done}")));
    facts.extend((log.waves > 2).then(|| format!("{} waves in each", log.waves)));
    facts.extend(
        log.iterations
            .last()
            .filter(|last| last.iteration > log.kept)
            .map(|last| format!("the best of {}", last.iteration)),
    );
    let scores = log.iterations.iter().filter_map(|iteration| iteration.validation).map(|score| format!("{score:.4}"));
    let metric = if params.objective == recoflow_als::Objective::SparkExplicit { "RMSE" } else { "NDCG@10" };
    let validation = Some(joined(scores))
        .filter(|scores| !scores.is_empty())
        .map(|scores| labelled("Held out", format!("{metric} by iteration: {scores}")));
    [labelled("Model", joined(facts))].into_iter().chain(validation).collect()
}

fn tuning(tuning: &Tuning) -> String {
    let Choice { rank, regularization, alpha, half_life } = tuning.chosen;
    let how = match tuning.reused {
        true => "as an earlier run found".to_owned(),
        false => format!("the best of {} tried on {} held-out users", tuning.tried.len(), grouped(tuning.users)),
    };
    labelled(
        "Tuning",
        format!("rank {rank}, regularization {regularization}, alpha {alpha}, half-life {half_life}: {how}"),
    )
}

fn ranking(ranking: &RankingReport) -> Vec<String> {
    let method = match (ranking.method, &ranking.sources[..], &ranking.fallback) {
        (Ranking::Als, ..) => "plain ALS".to_owned(),
        (_, [alone], _) => format!("the source `{}` alone", alone.name()),
        (Ranking::Learned, ..) => format!("learned from {} held-out lists", grouped(ranking.learned_from)),
        (Ranking::Fixed, _, why) => {
            format!("fixed weights{}", why.as_ref().map(|why| format!(", since {why}")).unwrap_or_default())
        }
    };
    let shares =
        joined(ranking.shares.iter().map(|(source, share)| format!("{} {:.0}%", source.name(), 100.0 * share)));
    [labelled("Ranking", method)].into_iter().chain((!shares.is_empty()).then(|| labelled("Sources", shares))).collect()
}

fn quality(quality: &Quality) -> [String; 2] {
    let scores = quality.results.iter().map(|result| format!("{} {:.3}", result.name, result.ndcg.mean));
    let heading = format!("NDCG@10 for {} users, held out from {}:", grouped(quality.users), quality.held_out_from);
    [labelled("Quality", heading), labelled("", joined(scores))]
}

pub fn generation(summary: &Summary) -> String {
    let (users, similar) = (grouped(summary.users), grouped(summary.similar));
    format!(
        "generation {}: {users} users, {similar} items with similar ones, a hot list of {}",
        summary.generation, summary.hot
    )
}

impl Render for Report {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(rating) = &self.rating {
            let as_of = rating.as_of.as_ref().map(|time| format!(", as of {time}")).unwrap_or_default();
            let [ratings, users, items] = [rating.ratings, rating.users, rating.items].map(grouped);
            lines.extend(account(&rating.rows));
            lines.push(labelled("Ratings", format!("{ratings} by {users} users of {items} items{as_of}")));
        }
        lines.extend(self.tuning.iter().map(tuning));
        lines.extend(self.training.iter().flat_map(training));
        lines.extend(self.ranking.iter().flat_map(ranking));
        lines.extend(self.quality.iter().flat_map(quality));
        for list in &self.lists {
            let what = match list.kind {
                ListKind::Recommend => "items for each of {} users",
                ListKind::SimilarItems => "similar items for each of {} items",
                ListKind::SimilarUsers => "similar users for each of {} users",
                ListKind::Audience => "users for each of {} items",
            };
            lines.push(labelled("Lists", format!("up to {} {}", list.top, what.replace("{}", &grouped(list.lists)))));
        }
        let counts = joined(self.counts.iter().map(|(what, count)| format!("{} {what}", grouped(*count))));
        let times = joined(self.stages.iter().map(|stage| format!("{} {:.2} s", stage.stage, stage.seconds)));
        let published =
            self.published.iter().map(|live| format!("{}, in {}", generation(&live.summary), live.store)).collect();
        let facts =
            [("Counted", counts), ("Published", published), ("Wrote", self.outputs.join(", ")), ("Time", times)];
        lines.extend(facts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| labelled(label, text)));
        for usage in &self.workers {
            let peak = usage
                .peak_memory_bytes
                .map(|bytes| format!(", peak memory {} MB", grouped(bytes >> 20)))
                .unwrap_or_default();
            lines.push(labelled(
                "Worker",
                format!("{}: {:.2} s{peak}, sent {} MB", usage.worker, usage.seconds, grouped(usage.bytes_sent >> 20)),
            ));
        }
        lines.extend(self.warnings.iter().map(|warning| labelled("Warning", warning)));
        lines
    }
}

impl Render for Preview {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![labelled("Settings", &self.file)];
        if self.rows.read > 0 {
            let events = self.events.iter().map(|event| event.to_vec());
            lines.extend(account(&self.rows));
            lines.push("The first events".into());
            lines.extend(table(
                &[cells(&["USER", "ITEM", "ACTION (WEIGHT)", "TIME"])].into_iter().chain(events).collect::<Vec<_>>(),
            ));
        }
        lines.extend(self.to_do.iter().map(|task| labelled("Check", task)));
        lines
    }
}

impl Render for Evaluation {
    fn lines(&self) -> Vec<String> {
        let (mut lines, counts) = (self.report.lines(), &self.held_out);
        let [pairs, scored, users, items, repeats] =
            [counts.pairs, counts.scored_users, counts.cold_users, counts.cold_item_pairs, counts.repeated_pairs]
                .map(grouped);
        lines.push(labelled(
            "Split",
            format!("{}: {pairs} pairs, {scored} users scored, {repeats} pairs seen before", self.split),
        ));
        lines.push(labelled(
            "Cold",
            format!("{users} new users are not scored; {items} pairs with new items count as missed"),
        ));
        lines.extend([String::new(), format!("Top {} over the whole catalogue, with 95% intervals", self.top)]);
        let mut rows = [" ", "precision", "recall", "hit rate", "MAP", "MRR", "NDCG", "coverage", "RMSE"]
            .map(|name| cells(&[name]));
        for result in &self.results {
            let metrics = result.scores.metrics.into_array().map(Some).into_iter().chain([result.rmse]);
            let mut column: Vec<String> = metrics
                .map(|found| found.map(|e| format!("{:.4} ({:.4}-{:.4})", e.mean, e.low, e.high)).unwrap_or_default())
                .collect();
            column.insert(6, format!("{:.4}", result.scores.coverage));
            rows.iter_mut()
                .zip([result.name.to_owned()].into_iter().chain(column))
                .for_each(|(row, cell)| row.push(cell));
        }
        lines.extend(table(&rows[..8 + usize::from(self.results.iter().any(|result| result.rmse.is_some()))]));
        lines
    }
}
